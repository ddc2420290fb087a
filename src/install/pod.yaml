# $NAME is the reconciler's and $HOME its namespace. `mod.rs` adds what depends on the flags.
apiVersion: v1
kind: ServiceAccount
metadata: {name: stowage-$NAME, namespace: "$HOME"}
---
apiVersion: v1
kind: Service
metadata: {name: stowage-$NAME, namespace: "$HOME"}
spec:
  selector: {stowage.dev/leader: "$NAME"}
  ports:
    - {name: http, port: 8080, targetPort: http}
    - {name: webhook, port: 443, targetPort: webhook}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: stowage-$NAME, namespace: "$HOME"}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: stowage, app.kubernetes.io/instance: "$NAME"}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: stowage-$NAME, namespace: "$HOME"}
spec:
  selector:
    matchLabels: &pods {app.kubernetes.io/name: stowage, app.kubernetes.io/instance: "$NAME"}
  template:
    metadata:
      labels: *pods
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "8080"}
    spec:
      serviceAccountName: stowage-$NAME
      enableServiceLinks: false
      nodeSelector: {kubernetes.io/os: linux}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector: {matchLabels: *pods}
      volumes:
        - {name: tmp, emptyDir: {sizeLimit: 4Gi}}
      containers:
        - name: stowage
          env:
            - {name: STOWAGE_POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: HOME, value: /run/stowage}
          ports:
            - {name: http, containerPort: 8080}
            - {name: webhook, containerPort: 8443}
          livenessProbe: {httpGet: {path: /healthz, port: http}, timeoutSeconds: 5, failureThreshold: 6}
          readinessProbe: {httpGet: {path: /readyz, port: http}, timeoutSeconds: 5, periodSeconds: 3}
          resources:
            requests: {cpu: 100m, memory: 128Mi}
            limits: {cpu: "2", memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
