# The Secret must be in the namespace of the pods.
imagePullSecrets:
- name: registry-login
