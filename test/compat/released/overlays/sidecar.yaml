# Any container but "function" is a sidecar, and ends when the pod retires.
containers:
- name: function
  volumeMounts:
  - {name: shared, mountPath: /shared, readOnly: true}
- name: policy-sync
  image: busybox:1.37
  command: [sh, -c, 'trap exit TERM; echo allow >/shared/policy; while sleep 1; do :; done']
  readinessProbe:
    exec: {command: [cat, /shared/policy]}
    periodSeconds: 1
  volumeMounts:
  - {name: shared, mountPath: /shared}
volumes:
- {name: shared, emptyDir: {}}
