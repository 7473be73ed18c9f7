{{- if .Values.certManager.enabled }}
{{- if not .Values.certManager.issuerRef }}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: fnrunner-self-signed
  namespace: fnrunner-system
  labels:
    app.kubernetes.io/part-of: fnrunner
spec:
  selfSigned: {}
---
# The CA outlives many certificates, so that a renewal does not change what the API server must trust.
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: fnrunner-ca
  namespace: fnrunner-system
  labels:
    app.kubernetes.io/part-of: fnrunner
spec:
  isCA: true
  commonName: fnrunner-ca
  duration: 87600h
  secretName: fnrunner-ca
  issuerRef: {kind: Issuer, name: fnrunner-self-signed}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: fnrunner-ca
  namespace: fnrunner-system
  labels:
    app.kubernetes.io/part-of: fnrunner
spec:
  ca: {secretName: fnrunner-ca}
{{- end }}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: fnrunner-webhook
  namespace: fnrunner-system
  labels:
    app.kubernetes.io/part-of: fnrunner
spec:
  dnsNames: [fnrunner-webhook.fnrunner-system.svc]
  secretName: fnrunner-webhook-tls
  issuerRef: {{ or .Values.certManager.issuerRef (dict "kind" "Issuer" "name" "fnrunner-ca") | toJson }}
{{- end }}
