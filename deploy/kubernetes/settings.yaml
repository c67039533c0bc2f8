# Any CROWDSWELL_* setting may stand here. Secrets go in a Secret of the same name:
#   kubectl create secret generic crowdswell --from-literal=CROWDSWELL_HTTP_TOKEN=$(openssl rand -hex 16)
apiVersion: v1
kind: ConfigMap
metadata:
  name: crowdswell
data:
  BROKERS: kafka:9092
  INPUT: posts
  NAME: news
  ROLE: all
  CROWDSWELL_TOPICS_INTERVAL: 1h
