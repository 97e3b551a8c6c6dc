# Selects classes and PVs, and is the type that credentials Secrets must have. Each release needs its own.
provisionerName: gluster.org/glusterblock
# Empty for provisionerName with "/" as ".".
csiDriverName: ""
# Empty for info.
logLevel: ""

image:
  # Where you pushed the image.
  repository: stowage
  # Empty for the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  # Names of Secrets in the release's namespace.
  pullSecrets: []

controller:
  replicas: 2
  # 0 for the controller's default, 15.
  leaseSeconds: 0
  # About 100 MiB is typical, and 200 MiB at 20,000 claims. A CPU limit could delay the Lease's renewal.
  resources:
    requests:
      cpu: 50m
      memory: 128Mi
    limits:
      memory: 512Mi
  nodeSelector:
    kubernetes.io/os: linux
  tolerations: []
  priorityClassName: ""
  podAnnotations: {}

# Taints a Node whose VM is off as out of service, so that its workloads move. Lets the controller patch Nodes.
failover:
  enabled: false

# The node plugin, which mounts the volumes of every back end but heketi-block. Its namespace must allow privileged pods.
node:
  # true, false, or auto: on if a class below needs it, or if provisionerName is that of a CSI driver that it replaces.
  enabled: auto
  kubeletRoot: /var/lib/kubelet
  # RollingUpdate or OnDelete. Empty for RollingUpdate, but OnDelete before Kubernetes 1.22.
  updateStrategy: ""
  # A port of each host, so give each release its own. 0 for no metrics.
  metricsPort: 9841
  # How many of this release's volumes the scheduler may put on a node; a vSphere VM takes 59. 0 for no limit.
  maxVolumes: 0
  # Added to the container and the pod, such as for Gluster's TLS files.
  extraEnv: []
  extraVolumes: []
  extraVolumeMounts: []
  resources:
    requests:
      cpu: 20m
      memory: 96Mi
  nodeSelector:
    kubernetes.io/os: linux
  tolerations:
    - operator: Exists

# StorageClasses, by name. Their Secrets are yours to create, so that no key is kept in a release's history.
classes: {}
#  gluster-block:
#    parameters:
#      resturl: http://heketi.storage.svc:8080
#      restsecretname: heketi-credentials
#    default: false
#    reclaimPolicy: Delete
#    volumeBindingMode: Immediate
#    allowVolumeExpansion: true
#    mountOptions: []
#    allowedTopologies: []
#  cinder-ssd:
#    parameters: { backend: cinder, type: ssd }
#  vsphere-thin:
#    parameters: { backend: vsphere, datastore: datastore1 }
#  in-tree:
#    # Kubernetes routes it to provisionerName cinder.csi.openstack.org.
#    provisioner: kubernetes.io/cinder

rbac:
  # Credentials outside the release's namespace that the controller may read, as NAMESPACE: [SECRET, ...].
  credentials: {}
  # Lets the controller delete the old provisioner's CHAP Secrets, and so any Secret, in every namespace.
  deleteLegacyChapSecrets: false

monitoring:
  # These two need the Prometheus Operator's CRDs.
  podMonitor: false
  alerts: false
  # A ConfigMap for Grafana's sidecar. It shows every release, so turn it on in only one.
  dashboard: false
  # Added to all three, for the selectors of your Prometheus.
  labels: {}
