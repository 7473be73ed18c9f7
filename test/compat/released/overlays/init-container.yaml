# Prepares data once for each pod. Unlike the function, the init container has the network.
initContainers:
- name: fetch
  image: busybox:1.37
  command: [sh, -c, echo eu-west >/data/region]
  volumeMounts:
  - {name: data, mountPath: /data}
  securityContext: # for a "restricted" namespace
    allowPrivilegeEscalation: false
    capabilities: {drop: [ALL]}
containers:
- name: function
  volumeMounts:
  - {name: data, mountPath: /data, readOnly: true}
volumes:
- {name: data, emptyDir: {}}
