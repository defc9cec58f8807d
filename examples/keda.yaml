# KEDA's own objects, which run as local processes with no cluster:
#   wakeline up examples/keda.yaml
#   curl http://shop.localhost:8080/
apiVersion: apps/v1
kind: Deployment
metadata: {name: shop}
spec:
  selector: {matchLabels: {app: shop}}
  template:
    metadata: {labels: {app: shop}}
    spec:
      containers:
        - name: shop
          image: wakeline
          command: [wakeline, sample, --name, shop]
          env: [{name: PORT, value: "8080"}]
---
apiVersion: http.keda.sh/v1alpha1
kind: HTTPScaledObject
metadata: {name: shop}
spec:
  hosts: [shop.localhost]
  scaleTargetRef: {name: shop, service: shop, port: 8080}
  replicas: {min: 0, max: 4}
  scaledownPeriod: 10
  scalingMetric:
    concurrency: {targetValue: 5}
