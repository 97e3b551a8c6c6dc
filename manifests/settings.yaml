# The controller's variables. The node plugin and the CSIDriver follow PROVISIONER_NAME.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: stowage
spec:
  template:
    spec:
      containers:
        - name: stowage
          env:
            - name: PROVISIONER_NAME
              value: gluster.org/glusterblock
