{{- if and (include "dispatcher.features" . | fromYaml).remotePods .Values.kubeletEndpoint.clusterIP -}}
apiVersion: v1
kind: Service
metadata:
  name: {{ include "dispatcher.name" . }}-kubelet
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "dispatcher.labels" . | nindent 4 }}
spec:
  clusterIP: {{ quote .Values.kubeletEndpoint.clusterIP }}
  selector: {{- include "dispatcher.selector" . | nindent 4 }}
  ports:
    - {name: kubelet, port: 10250, targetPort: kubelet}
{{- end }}
