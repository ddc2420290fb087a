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
        # detector.ampl has a param of this name.
        - name: queued_frames
          formula: mean(queue_length)
          window: sliding 30 sec
      requirements:
        # A constraint says when the SLO is violated, not when it is met.
        - name: backlog
          type: slo
          constraint: queued_frames > 1200
