# README.md describes every value.

# Selects classes and PVs, and is the type that credentials Secrets must have. Each release needs its own.
provisionerName: gluster.org/glusterblock
# Empty for provisionerName with "/" as ".".
csiDriverName: ""
# Written onto new Cinder volumes and snapshots, as cinder-csi does with its --cluster.
clusterName: ""
# How long a volume under policy Delete outlasts its claim, such as 72h. Empty or 0 to delete it at once.
keepDeletedFor: ""
# Empty for info.
logLevel: ""
# Added to every object and pod.
commonLabels: {}

image:
  # A chart that `npm run release` has pushed names the image that was pushed with it.
  repository: stowage
  # Empty for the chart's appVersion.
  tag: ""
  # sha256:..., which wins over the tag.
  digest: ""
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
  # Replicas prefer different nodes, unless this has a podAntiAffinity.
  affinity: {}
  # One with no labelSelector selects the replicas.
  topologySpreadConstraints: []
  priorityClassName: system-cluster-critical
  podLabels: {}
  podAnnotations: {}
  hostAliases: []
  # For back ends that only the nodes can reach. Each replica then takes metricsPort on a node of its own.
  hostNetwork: false
  metricsPort: 8080
  extraEnv: []
  extraVolumes: []
  extraVolumeMounts: []
  podDisruptionBudget:
    enabled: true
    maxUnavailable: 1

# The controller's.
serviceAccount:
  create: true
  name: stowage
  annotations: {}

# For requests to back ends. A proxy with a password belongs in a Secret, through controller.extraEnv.
proxy:
  httpProxy: ""
  httpsProxy: ""
  noProxy: ""

# A headless Service for the controller's metrics.
service:
  enabled: true
  annotations: {}

networkPolicy:
  enabled: false
  # The peers that may read the controller's metrics. Empty for all.
  ingressFrom: []
  # Egress rules, which must allow DNS, the API server and the back ends. Empty to allow everything.
  egress: []

openshift:
  # A SecurityContextConstraints for the node plugin: true, false, or auto for where the cluster has that kind.
  enabled: auto

# Taints a Node whose VM is off as out of service, so that its workloads move. Lets the controller patch Nodes.
failover:
  enabled: false

# Tells the scheduler how much room each WaitForFirstConsumer class has. It needs Kubernetes 1.24.
storageCapacity:
  enabled: false

# The node plugin, which mounts the volumes of every back end but heketi-block. Its namespace must allow privileged pods.
node:
  # true, false, or auto: on if a class below needs it, or if provisionerName is that of a CSI driver that it replaces.
  # heketi-block classes work without it, so for them auto also requires a namespace that allows privileged pods.
  enabled: auto
  kubeletRoot: /var/lib/kubelet
  # RollingUpdate or OnDelete. Empty for RollingUpdate, but OnDelete before Kubernetes 1.22.
  updateStrategy: ""
  # A port of each host, so give each release its own. 0 for no metrics.
  metricsPort: 9841
  # How many of this release's volumes the scheduler may put on a node. 0 for the VM's own limit
  # if there is a Cinder or vSphere class and no Gluster file class, and otherwise for none.
  maxVolumes: 0
  # From Kubernetes 1.37, keeps pods with these volumes off nodes that lack the plugin. A cluster autoscaler
  # that does not simulate CSINodes then adds no nodes for such pods.
  preventPodSchedulingIfMissing: false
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
  affinity: {}
  priorityClassName: system-node-critical
  podLabels: {}
  podAnnotations: {}
  hostAliases: []
  # Labels a disk with a mount option, so that no file is relabelled. Every node needs SELinux; not for heketi-file.
  seLinuxMount: false
  serviceAccount:
    create: true
    name: stowage-node
    annotations: {}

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
#    labels: {}
#    annotations: {}
#  cinder-ssd:
#    parameters: { backend: cinder, type: ssd }
#  vsphere-thin:
#    parameters: { backend: vsphere, datastore: datastore1 }
#  in-tree:
#    # Kubernetes routes it to provisionerName cinder.csi.openstack.org.
#    provisioner: kubernetes.io/cinder

rbac:
  # false if you grant the roles yourself.
  create: true
  # Credentials outside the release's namespace that the controller may read, as NAMESPACE: [SECRET, ...].
  credentials: {}
  # Lets the controller delete the old provisioner's CHAP Secrets, and so any Secret, in every namespace.
  deleteLegacyChapSecrets: false

monitoring:
  # These three need the Prometheus Operator's CRDs. serviceMonitor takes the place of the controller's PodMonitor.
  podMonitor: false
  serviceMonitor: false
  alerts: false
  # A ConfigMap for Grafana's sidecar. It shows every release, so turn it on in only one.
  dashboard: false
  # Added to all of these, for the selectors of your Prometheus.
  labels: {}
