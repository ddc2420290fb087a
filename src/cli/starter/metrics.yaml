# Where the metric that size.ampl reads comes from.
apiVersion: nebulous/v1
kind: MetricModel
metadata:
  name: hello
spec:
  components:
    - name: web
      metrics:
        - name: requests_per_second
          sensor: prometheus http_requests_per_second
