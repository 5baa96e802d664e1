# The sidecar added by hand, for an app that wants to hear of the notice before it is evicted.
# Put your registry in place of `localhost` in the sidecar's image.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: worker
  annotations:
    predrain.dev/surge: "true"
spec:
  replicas: 1
  selector:
    matchLabels: {app: worker}
  template:
    metadata:
      labels: {app: worker}
    spec:
      terminationGracePeriodSeconds: 8
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        - name: predrain
          image: localhost/predrain-sidecar:0.3.0
          # A native sidecar: it starts before the app, stops after it, and never keeps a Job alive.
          restartPolicy: Always
          # The app gets the notice as a POST. It answers 202 while it is busy, and 200 when it is ready to go.
          args: [--hook-url, "http://127.0.0.1:8080/cgi-bin/notice"]
          ports:
            # The controller finds the sidecar by this port's name.
            - {name: predrain, containerPort: 9797}
          resources:
            requests: {cpu: 1m, memory: 8Mi}
            limits: {memory: 32Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: predrain, mountPath: /var/run/predrain, readOnly: true}
      containers:
        - name: worker
          image: busybox:1.37
          command: [sh, -c, "trap exit TERM; httpd -f -p 8080 -h /www & wait"]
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
        - name: predrain
          downwardAPI:
            items:
              - path: notice
                fieldRef:
                  fieldPath: metadata.annotations['predrain.dev/notice']
        - name: www
          configMap:
            name: worker
            defaultMode: 0555
            items:
              - {key: index, path: index.html}
              - {key: notice, path: cgi-bin/notice}
---
# Stands for the app: its hook logs the notice and answers 200.
apiVersion: v1
kind: ConfigMap
metadata:
  name: worker
data:
  index: hello
  notice: |
    #!/bin/sh
    echo "notice: $(cat)" >&2
    printf 'Content-Type: text/plain\r\n\r\nready to go\n'
---
apiVersion: v1
kind: Service
metadata:
  name: worker
spec:
  selector: {app: worker}
  ports:
    - {name: http, port: 80, targetPort: http}
