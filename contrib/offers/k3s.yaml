# A K3s cluster in KubeVirt machines, through Cluster API 1.11 or later with its K3s and KubeVirt providers.
# The disks outlast a restart, which takes the Containerized Data Importer and a default storage class.
# Both are for offers with `runsOn`, which give `image` and `version`. The server's offer `founds` the cluster,
# and the agents' names it under `cluster`. Run with --cluster-secret NAME=default/NAME-kubeconfig.
apiVersion: stowage.dev/v1
kind: OfferTemplate
metadata:
  name: k3s-server
spec:
  parameters:
    namespace: default
    disk: 20Gi
    # A reconciler outside the hosting cluster needs LoadBalancer.
    service: ClusterIP
    # These must differ from the networks of the cluster that hosts it.
    pods: 10.244.0.0/16
    services: 10.245.0.0/16
    dns: 10.245.0.10
  objects:
    - apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
      kind: KubevirtMachineTemplate
      metadata:
        name: ${stowage.name}
        namespace: ${parameters.namespace}
      spec:
        template:
          spec:
            # Stowage waits for the node itself, which needs no SSH.
            virtualMachineBootstrapCheck: {checkStrategy: none}
            virtualMachineTemplate:
              spec:
                runStrategy: Always
                dataVolumeTemplates:
                  - metadata: {name: system}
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
                    volumes:
                      - name: system
                        dataVolume: {name: system}
    - apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
      kind: KubevirtCluster
      metadata:
        name: ${stowage.cluster}
        namespace: ${parameters.namespace}
      spec:
        controlPlaneServiceTemplate:
          spec: {type: "${parameters.service}"}
    - apiVersion: controlplane.cluster.x-k8s.io/v1beta2
      kind: KThreesControlPlane
      metadata:
        name: ${stowage.cluster}
        namespace: ${parameters.namespace}
      spec:
        replicas: 1
        version: ${parameters.version}
        machineTemplate:
          infrastructureRef:
            apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
            kind: KubevirtMachineTemplate
            name: ${stowage.name}
        kthreesConfigSpec:
          agentConfig:
            nodeLabels: ["stowage.dev/machine=${stowage.name}"]
          serverConfig:
            clusterCidr: ${parameters.pods}
            serviceCidr: ${parameters.services}
            clusterDNS: ${parameters.dns}
            # No cloud controller runs, so none would lift the taint that `external` gives a node.
            cloudProviderName: ""
    # Last, so that it is deleted first and takes the rest along.
    - apiVersion: cluster.x-k8s.io/v1beta2
      kind: Cluster
      metadata:
        name: ${stowage.cluster}
        namespace: ${parameters.namespace}
      spec:
        controlPlaneRef:
          apiGroup: controlplane.cluster.x-k8s.io
          kind: KThreesControlPlane
          name: ${stowage.cluster}
        infrastructureRef:
          apiGroup: infrastructure.cluster.x-k8s.io
          kind: KubevirtCluster
          name: ${stowage.cluster}
---
apiVersion: stowage.dev/v1
kind: OfferTemplate
metadata:
  name: k3s-agent
spec:
  parameters:
    namespace: default
    disk: 20Gi
  objects:
    - apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
      kind: KubevirtMachineTemplate
      metadata:
        name: ${stowage.name}
        namespace: ${parameters.namespace}
      spec:
        template:
          spec:
            virtualMachineBootstrapCheck: {checkStrategy: none}
            virtualMachineTemplate:
              spec:
                runStrategy: Always
                dataVolumeTemplates:
                  - metadata: {name: system}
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
                    volumes:
                      - name: system
                        dataVolume: {name: system}
    - apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
      kind: KThreesConfigTemplate
      metadata:
        name: ${stowage.name}
        namespace: ${parameters.namespace}
      spec:
        template:
          spec:
            agentConfig:
              nodeLabels: ["stowage.dev/machine=${stowage.name}"]
            serverConfig:
              cloudProviderName: ""
    - apiVersion: cluster.x-k8s.io/v1beta2
      kind: MachineDeployment
      metadata:
        name: ${stowage.name}
        namespace: ${parameters.namespace}
      spec:
        clusterName: ${stowage.cluster}
        replicas: 1
        selector:
          matchLabels:
            stowage.dev/machine: ${stowage.name}
        template:
          metadata:
            labels:
              stowage.dev/machine: ${stowage.name}
          spec:
            clusterName: ${stowage.cluster}
            version: ${parameters.version}
            bootstrap:
              configRef:
                apiGroup: bootstrap.cluster.x-k8s.io
                kind: KThreesConfigTemplate
                name: ${stowage.name}
            infrastructureRef:
              apiGroup: infrastructure.cluster.x-k8s.io
              kind: KubevirtMachineTemplate
              name: ${stowage.name}
