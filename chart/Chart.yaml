apiVersion: v2
name: stowage
description: Volume provisioner for Gluster (Heketi), oVirt, OpenStack Cinder and vSphere. Install one release per storage namespace.
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.20.0-0"
