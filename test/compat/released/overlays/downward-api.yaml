# Shows the function its pod's labels.
containers:
- name: function
  volumeMounts:
  - {name: podinfo, mountPath: /etc/podinfo, readOnly: true}
volumes:
- name: podinfo
  downwardAPI:
    items:
    - path: labels
      fieldRef: {fieldPath: metadata.labels}
