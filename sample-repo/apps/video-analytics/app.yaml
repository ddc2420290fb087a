# Cameras put frames on a broker, detectors take them off, and a player shows what was found.
apiVersion: core.oam.dev/v1beta1
kind: Application
metadata:
  name: video-analytics
spec:
  components:
    - name: broker
      type: webservice
      properties:
        image: example.com/video/broker:2.1.0
        cpu: 500m
        memory: 512Mi
        ports:
          - port: 1883
            expose: true

    # Runs beside the cameras. Edge nodes are tainted, so nothing else lands there.
    - name: capture
      type: worker
      dependsOn: [broker]
      properties:
        image: example.com/video/capture:1.4.2
        cpu: 500m
        memory: 256Mi
        env:
          - name: BROKER
            value: broker:1883
      traits:
        - type: scaler
          properties:
            replicas: 2
        - type: affinity
          properties:
            nodeAffinity:
              required:
                nodeSelectorTerms:
                  - matchExpressions:
                      - key: stowage.dev/tier
                        values: [edge]
            tolerations:
              - key: stowage.dev/tier
                value: edge
                effect: NoSchedule

    # Runs in both tiers. detector.ampl decides how many and how large.
    - name: detector
      type: worker
      dependsOn: [broker]
      properties:
        image: example.com/video/detector:3.0.1
        env:
          - name: BROKER
            value: broker:1883
        cloud:
          cpu: "1"
          memory: 1Gi
        edge:
          image: example.com/video/detector:3.0.1-small
          cpu: 500m
          memory: 256Mi
      traits:
        - type: affinity
          properties:
            tolerations:
              - key: stowage.dev/tier
                value: edge
                effect: NoSchedule

    - name: player
      type: webservice
      dependsOn: [broker]
      properties:
        image: example.com/video/player:1.2.0
        cpu: 250m
        memory: 256Mi
        env:
          - name: BROKER
            value: broker:1883
        ports:
          - port: 80
            containerPort: 8080
            expose: true
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
