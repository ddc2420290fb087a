# A virtual machine on the host that the plan has chosen, for an offer with `runsOn`.
# An offer gives `image`. The Secret has the cloud-init data, which joins the machine under its host name.
# The disk outlasts a restart, which takes the Containerized Data Importer and a default storage class.
apiVersion: stowage.dev/v1
kind: OfferTemplate
metadata:
  name: kubevirt
spec:
  parameters:
    namespace: default
    secret: cloud-init
    disk: 20Gi
  objects:
    - apiVersion: kubevirt.io/v1
      kind: VirtualMachine
      metadata:
        name: ${stowage.name}
        namespace: ${parameters.namespace}
      spec:
        runStrategy: Always
        dataVolumeTemplates:
          - metadata:
              name: ${stowage.name}
            spec:
              source:
                registry: {url: "docker://${parameters.image}"}
              storage:
                resources:
                  requests: {storage: "${parameters.disk}"}
        template:
          metadata:
            labels:
              stowage.dev/machine: ${stowage.name}
          spec:
            architecture: ${stowage.architecture}
            hostname: ${stowage.name}
            nodeSelector:
              kubernetes.io/hostname: ${stowage.host}
            tolerations:
              - key: stowage.dev/hypervisor
                operator: Exists
            domain:
              resources:
                requests:
                  cpu: ${stowage.cpu}
                  memory: ${stowage.memory}
              devices:
                disks:
                  - name: system
                    disk: {bus: virtio}
                  - name: setup
                    disk: {bus: virtio}
            volumes:
              - name: system
                dataVolume:
                  name: ${stowage.name}
              - name: setup
                cloudInitNoCloud:
                  secretRef:
                    name: ${parameters.secret}
