{{- /* RBAC grants the rights for `remotePods` on every Node and Pod. These confine them to ours. */ -}}
{{- $name := include "dispatcher.virtualNodes" . -}}
{{- if $name -}}
{{- $prefix := include "dispatcher.nodePrefix" . -}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels: {{- include "dispatcher.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {operations: [CREATE, UPDATE, DELETE], apiGroups: [""], apiVersions: [v1], resources: [nodes, nodes/status, pods, pods/status, pods/binding]}
      - {operations: [CREATE, UPDATE, DELETE], apiGroups: [coordination.k8s.io], apiVersions: [v1], resources: [leases]}
  matchConditions:
    - name: by-the-dispatcher
      expression: request.userInfo.username == '{{ include "dispatcher.user" . }}'
  variables:
    - name: path
      expression: request.resource.resource + '/' + request.?subResource.orValue('')
    - name: versions
      expression: "[dyn(oldObject), dyn(object)].filter(each, each != null)"
    - name: pod
      expression: variables.versions[0].spec
    - name: onVirtualNode
      expression: variables.pod.?nodeName.orValue('').startsWith('{{ $prefix }}')
    - name: unbound
      expression: variables.pod.?nodeName.orValue('') == ''
    - name: dispatched # no scheduler serves this name, and it cannot be changed
      expression: variables.pod.?schedulerName.orValue('').startsWith('multicluster-dispatcher.dev/')
    - name: containers
      expression: variables.pod.containers + variables.pod.?initContainers.orValue([])
    - name: tainted
      expression: >-
        variables.versions.map(node, node.?spec.?taints.orValue([]).exists(taint,
          taint.key == 'multicluster-dispatcher.dev/virtual-node' && taint.effect == 'NoSchedule'))
  validations:
    - message: the dispatcher may write only its own virtual Nodes
      expression: >-
        request.resource.resource != 'nodes' || variables.versions.all(node,
          node.metadata.name.startsWith('{{ $prefix }}')
          && node.metadata.?labels[?'multicluster-dispatcher.dev/virtual-node'].orValue('')
            == '{{ include "dispatcher.origin" . }}')
    - message: a virtual Node must keep its taint
      expression: >-
        variables.path != 'nodes/' || request.operation == 'DELETE'
        || (request.operation == 'CREATE' ? variables.tainted[0] : variables.tainted[1] || !variables.tainted[0])
    - message: the dispatcher may not give a Node a range of Pod addresses
      expression: >-
        variables.path != 'nodes/' || request.operation == 'DELETE'
        || object.?spec.?podCIDRs.orValue([]) == (oldObject == null ? [] : oldObject.?spec.?podCIDRs.orValue([]))
    - message: the dispatcher may write only the Leases of its virtual Nodes
      expression: >-
        request.resource.resource != 'leases' || request.namespace != 'kube-node-lease'
        || variables.versions[0].metadata.name.startsWith('{{ $prefix }}')
    - message: the dispatcher may bind a Pod only to one of its virtual Nodes
      expression: variables.path != 'pods/binding' || object.target.name.startsWith('{{ $prefix }}')
    - message: the dispatcher must label each Pod and Binding that it creates
      expression: >-
        request.resource.resource != 'pods' || request.operation != 'CREATE'
        || object.metadata.?labels[?(variables.path == 'pods/'
          ? 'multicluster-dispatcher.dev/stand-in' : 'multicluster-dispatcher.dev/virtual-node')].hasValue()
    - message: the dispatcher may write only Pods that are on its virtual Nodes, or wait to be bound there
      expression: >-
        variables.path != 'pods/' || variables.onVirtualNode
        || request.operation == 'UPDATE' && variables.unbound && variables.dispatched
    - message: the dispatcher may not write the status of a Pod on a real Node
      expression: variables.path != 'pods/status' || variables.onVirtualNode || variables.unbound
    - message: the dispatcher may not change a Pod's containers
      expression: >-
        variables.path != 'pods/' || request.operation != 'UPDATE'
        || object.spec.containers + object.spec.?initContainers.orValue([]) == variables.containers
    # A webhook may add a sidecar with volumes of its own, so not every volume is refused.
    - message: a stand-in Pod may have no token, Secret, storage, privilege or access to a host
      expression: >-
        variables.path != 'pods/' || request.operation != 'CREATE' || !variables.dispatched
        && !variables.pod.?automountServiceAccountToken.orValue(true)
        && !variables.pod.?hostNetwork.orValue(false)
        && !variables.pod.?hostPID.orValue(false)
        && !variables.pod.?hostIPC.orValue(false)
        && !has(variables.pod.resourceClaims)
        && variables.pod.?volumes.orValue([]).all(volume,
          has(volume.emptyDir) || has(volume.downwardAPI) || has(volume.configMap)
          || has(volume.projected) && volume.projected.?sources.orValue([]).all(source, !has(source.secret)))
        && variables.containers.all(container,
          !container.?securityContext.?privileged.orValue(false)
          && container.?envFrom.orValue([]).all(source, !has(source.secretRef))
          && container.?env.orValue([]).all(variable, !variable.?valueFrom.?secretKeyRef.hasValue()))
    - message: a stand-in Pod may have no IP address, or a Service would send traffic there
      expression: >-
        variables.path != 'pods/status' || !variables.onVirtualNode || variables.dispatched
        || !has(object.status.podIP) && !has(object.status.podIPs)
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels: {{- include "dispatcher.labels" . | nindent 4 }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
---
# A real Node's name may start as ours do, so a new Pod or Binding is also held against each real
# Node. It is selected by the label required above, so that nobody else's requests pay for that.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}-not-real
  labels: {{- include "dispatcher.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  paramKind: {apiVersion: v1, kind: Node}
  matchConstraints:
    resourceRules:
      - {operations: [CREATE], apiGroups: [""], apiVersions: [v1], resources: [pods, pods/binding]}
  matchConditions:
    - name: by-the-dispatcher
      expression: request.userInfo.username == '{{ include "dispatcher.user" . }}'
  validations:
    - messageExpression: "'Node ' + params.metadata.name + ' is not a virtual Node of this dispatcher'"
      expression: >-
        params.metadata.name != (request.?subResource.orValue('') == 'binding'
          ? dyn(object).target.name : dyn(object).spec.?nodeName.orValue(''))
{{- range $suffix, $label := dict "pods" "stand-in" "bindings" "virtual-node" }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}-not-real-{{ $suffix }}
  labels: {{- include "dispatcher.labels" $ | nindent 4 }}
spec:
  policyName: {{ $name }}-not-real
  validationActions: [Deny]
  matchResources:
    objectSelector:
      matchExpressions: [{key: multicluster-dispatcher.dev/{{ $label }}, operator: Exists}]
  paramRef:
    parameterNotFoundAction: Allow
    selector:
      matchExpressions:
        - {key: multicluster-dispatcher.dev/virtual-node, operator: NotIn, values: [{{ include "dispatcher.origin" $ | quote }}]}
{{- end }}
{{- end }}
