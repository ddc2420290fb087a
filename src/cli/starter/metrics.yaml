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
      requirements:
        # A constraint says when the SLO is violated, not when it is met.
        - name: overloaded
          type: slo
          constraint: requests_per_second / web.replicas > 100
