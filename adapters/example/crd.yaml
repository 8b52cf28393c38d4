apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: renderjobs.render.example
spec:
  group: render.example
  names: {kind: RenderJob, plural: renderjobs}
  scope: Namespaced
  versions:
  - name: v1
    served: true
    storage: true
    subresources: {status: {}}
    additionalPrinterColumns:
    - {name: Phase, type: string, jsonPath: .status.phase}
    schema:
      openAPIV3Schema:
        type: object
        required: [spec]
        properties:
          spec:
            type: object
            required: [renderers, template]
            properties:
              renderers:
                description: How many pods render at once.
                type: integer
                minimum: 1
              template:
                description: Their pod template.
                type: object
                x-kubernetes-preserve-unknown-fields: true
          status:
            type: object
            properties:
              phase: {type: string, enum: [Running, Succeeded, Failed]}
