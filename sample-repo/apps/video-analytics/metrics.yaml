apiVersion: nebulous/v1
kind: MetricModel
metadata:
  name: video-analytics
spec:
  components:
    - name: broker
      metrics:
        - name: queue_length
          sensor: prometheus broker_queue_length
        - name: queued_frames
          formula: mean(queue_length)
          window: sliding 1 min
