# stowage install --repo https://git.example.com/shop.git
apiVersion: v1
kind: Namespace
metadata:
  name: stowage-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/instance: default
    app.kubernetes.io/name: stowage
  name: stowage:stowage-system:default
rules:
- apiGroups:
  - "*"
  resources:
  - "*"
  verbs:
  - "*"
- nonResourceURLs:
  - "*"
  verbs:
  - "*"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels:
    app.kubernetes.io/instance: default
    app.kubernetes.io/name: stowage
  name: stowage:stowage-system:default
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: stowage:stowage-system:default
subjects:
- kind: ServiceAccount
  name: stowage-default
  namespace: stowage-system
---
apiVersion: v1
kind: ServiceAccount
metadata:
  labels:
    app.kubernetes.io/instance: default
    app.kubernetes.io/name: stowage
  name: stowage-default
  namespace: stowage-system
---
apiVersion: v1
kind: Service
metadata:
  labels:
    app.kubernetes.io/instance: default
    app.kubernetes.io/name: stowage
  name: stowage-default
  namespace: stowage-system
spec:
  ports:
  - name: http
    port: 8080
    targetPort: http
  - name: webhook
    port: 443
    targetPort: webhook
  selector:
    stowage.dev/leader: default
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  labels:
    app.kubernetes.io/instance: default
    app.kubernetes.io/name: stowage
  name: stowage-default
  namespace: stowage-system
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/instance: default
      app.kubernetes.io/name: stowage
  unhealthyPodEvictionPolicy: AlwaysAllow
---
apiVersion: apps/v1
kind: Deployment
metadata:
  labels:
    app.kubernetes.io/instance: default
    app.kubernetes.io/name: stowage
  name: stowage-default
  namespace: stowage-system
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/instance: default
      app.kubernetes.io/name: stowage
  template:
    metadata:
      annotations:
        prometheus.io/port: "8080"
        prometheus.io/scrape: "true"
      labels:
        app.kubernetes.io/instance: default
        app.kubernetes.io/name: stowage
    spec:
      containers:
      - args:
        - run
        - --repo=https://git.example.com/shop.git
        - --listen=0.0.0.0:8080
        - --steer-url=https://stowage-default.stowage-system.svc
        - --steer-listen=0.0.0.0:8443
        env:
        - name: STOWAGE_POD
          valueFrom:
            fieldRef:
              fieldPath: metadata.name
        - name: HOME
          value: /run/stowage
        image: stowage:0.1.0
        livenessProbe:
          failureThreshold: 6
          httpGet:
            path: /healthz
            port: http
          timeoutSeconds: 5
        name: stowage
        ports:
        - containerPort: 8080
          name: http
        - containerPort: 8443
          name: webhook
        readinessProbe:
          httpGet:
            path: /readyz
            port: http
          periodSeconds: 3
          timeoutSeconds: 5
        resources:
          limits:
            cpu: "2"
            memory: 2Gi
          requests:
            cpu: 100m
            memory: 128Mi
        securityContext:
          allowPrivilegeEscalation: false
          capabilities:
            drop:
            - ALL
          readOnlyRootFilesystem: true
        volumeMounts:
        - mountPath: /tmp
          name: tmp
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
      securityContext:
        fsGroup: 65532
        runAsGroup: 65532
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile:
          type: RuntimeDefault
      serviceAccountName: stowage-default
      topologySpreadConstraints:
      - labelSelector:
          matchLabels:
            app.kubernetes.io/instance: default
            app.kubernetes.io/name: stowage
        maxSkew: 1
        topologyKey: kubernetes.io/hostname
        whenUnsatisfiable: ScheduleAnyway
      volumes:
      - emptyDir:
          sizeLimit: 4Gi
        name: tmp
