# robotgate as a proxy hop between ingress-nginx and the application's Service, which is called `app` here.
#
# 1. Push robotgate's image to your own registry, and name it below.
# 2. Give ROBOTGATE_TRUSTED_PROXY the network of the controller's pods.
# 3. In your own Ingress, change the backend and add the annotation. Its other annotations stay as they are.
# 4. Remove ROBOTGATE_OBSERVE, when you have watched the status page for long enough.

apiVersion: apps/v1
kind: Deployment
metadata:
  name: robotgate
spec:
  selector:
    matchLabels: {app: robotgate}
  template:
    metadata:
      labels: {app: robotgate}
    spec:
      # For a Service called robotgate, Kubernetes would set variables that look like robotgate's own.
      enableServiceLinks: false
      containers:
        - name: robotgate
          image: localhost/robotgate
          env:
            - {name: ROBOTGATE_UPSTREAM, value: "http://app:3000"}
            - {name: ROBOTGATE_TRUSTED_PROXY, value: "10.244.0.0/16"}
            - {name: ROBOTGATE_OBSERVE, value: "true"}
          readinessProbe:
            exec: {command: [/usr/bin/robotgate, health]}
            periodSeconds: 2
            timeoutSeconds: 2
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: state, mountPath: /var/lib/robotgate}
      volumes:
        - {name: state, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata:
  name: robotgate
spec:
  selector: {app: robotgate}
  ports:
    - port: 8080
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: example
  annotations:
    # The application gets the requests while no robotgate is ready.
    nginx.ingress.kubernetes.io/default-backend: app
spec:
  ingressClassName: nginx
  rules:
    - host: example.org
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service: {name: robotgate, port: {number: 8080}}
