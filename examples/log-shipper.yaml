# A log shipper that outlives the apps on its node and gets the time to flush.
#
# predrain stops it after every other pod has gone, and calls the node drained only once it has exited.
# The shell script stands in for Fluent Bit, Vector or the like: keep the annotation and the grace period.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: log-shipper
  annotations:
    # DaemonSets are skipped unless they ask.
    predrain.dev/drain: evict
spec:
  selector:
    matchLabels:
      app: log-shipper
  template:
    metadata:
      labels:
        app: log-shipper
    spec:
      # The longest flush. Under a deadline it is stopped this long before, even if apps are still there.
      terminationGracePeriodSeconds: 15
      automountServiceAccountToken: false
      # Name the taints to tolerate. With a bare `operator: Exists` it would come back to the drained node.
      tolerations:
        - {key: node-role.kubernetes.io/control-plane, effect: NoSchedule}
      containers:
        - name: shipper
          image: busybox:1.37
          command:
            - sh
            - -c
            - |
              trap 'echo flushing; sleep 8; echo flushed | tee /dev/termination-log; exit 0' TERM
              tail -F /var/log/pods/*/*/*.log > /dev/null 2>&1 &
              while true; do sleep 60 & wait $!; done
          resources:
            requests: {cpu: 10m, memory: 16Mi}
            limits: {memory: 64Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: logs, mountPath: /var/log/pods, readOnly: true}
      volumes:
        - name: logs
          hostPath: {path: /var/log/pods}
