# A StatefulSet whose members are interchangeable, such as the nodes of a cache. No ReplicaSet makes its pods, so a
# surge raises its replicas: an extra member runs until the evicted one is Ready again.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: cache
  annotations:
    predrain.dev/surge: "true"
    # predrain adds a member to a StatefulSet only if you ask for that.
    predrain.dev/strategy: scale
spec:
  replicas: 1
  serviceName: cache
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: cache}
  template:
    metadata:
      labels: {app: cache}
    spec:
      terminationGracePeriodSeconds: 8
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: cache
          image: busybox:1.37
          command: [sh, -c, "trap exit TERM; httpd -f -p 8080 -h /www & echo hello >/www/index.html; wait"]
          ports:
            - {name: http, containerPort: 8080}
          readinessProbe:
            httpGet: {path: /, port: http}
            periodSeconds: 1
          lifecycle:
            preStop:
              sleep: {seconds: 3}
          resources:
            requests: {cpu: 10m, memory: 16Mi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: www, mountPath: /www}
      volumes:
        - {name: www, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata:
  name: cache
spec:
  selector: {app: cache}
  ports:
    - {name: http, port: 80, targetPort: http}
