apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: egresspolicies.sbxd.internal
  annotations:
    helm.sh/resource-policy: keep # so that an uninstall loses no policy
spec:
  group: sbxd.internal
  scope: Namespaced
  names: {kind: EgressPolicy, plural: egresspolicies, singular: egresspolicy}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Valid, type: string, jsonPath: '.status.conditions[?(@.type=="Valid")].status'}
        - {name: Message, type: string, jsonPath: '.status.conditions[?(@.type=="Valid")].message'}
        - {name: Warning, type: string, jsonPath: '.status.warnings[0]'}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          type: object
          description: What the pods with the label sbxd.internal/policy=NAME may reach, and which keys they use.
          required: [spec]
          properties:
            metadata:
              type: object
              properties:
                name: {type: string, maxLength: 63} # as a label's value
            spec:
              type: object
              properties:
                allow:
                  description: Rules, such as github.com, db.default.svc.cluster.local:5432 or GET https://example.com/v1/**.
                  type: array
                  maxItems: 50000
                  items: &rule {type: string, maxLength: 2048, pattern: '^([A-Za-z*,]+ +)?[^\s]+$'}
                deny: {description: Rules that win over those of allow., type: array, maxItems: 50000, items: *rule}
                quiet: {description: Hosts whose refusal is expected., type: array, maxItems: 1000, items: *rule}
                kits:
                  description: Built-in kits, whose rules, credentials and variables are added.
                  type: array
                  maxItems: 32
                  items: {type: string, pattern: '^[a-z][a-z0-9-]*$'}
                env: {description: Variables for every container., type: object, additionalProperties: {type: string}}
                inspect: {description: Open all TLS in the relay and check every request., type: boolean}
                onDeny: {description: What a pod sees of a refusal., type: string, enum: [explain, refuse]}
                publish:
                  description: Ports to which anybody may connect, such as 8080/tcp.
                  type: array
                  maxItems: 64
                  items: {type: string, pattern: '^[1-9][0-9]{0,4}/(tcp|udp)$'}
                secrets:
                  description: For each credential, the Secret of this namespace that has its key.
                  type: array
                  maxItems: 16
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [name]
                  items:
                    type: object
                    required: [name, secretKeyRef]
                    properties:
                      name: {type: string, maxLength: 128}
                      secretKeyRef:
                        type: object
                        required: [name, key]
                        properties:
                          name: {type: string, maxLength: 253, pattern: '^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$'}
                          key: {type: string, maxLength: 253, pattern: '^[-._a-zA-Z0-9]+$'}
                credentials:
                  description: Where each key goes.
                  type: object
                  maxProperties: 64
                  additionalProperties:
                    type: object
                    required: [inject]
                    properties:
                      env: {description: Variables that get the placeholder., type: array, items: {type: string}}
                      prefix: {type: string}
                      optional: {type: boolean}
                      unless: {type: string}
                      inject:
                        type: array
                        minItems: 1
                        maxItems: 256
                        items:
                          type: object
                          required: ["on"]
                          x-kubernetes-validations:
                            - rule: "[has(self.header), has(self.basic), has(self.query), has(self.path), has(self.sigv4)].filter(x, x).size() <= 1"
                              message: an entry names at most one of header, basic, query, path and sigv4
                          properties:
                            "on": {description: The requests that get the key. YAML needs this word in quotes., type: string, minLength: 1}
                            header: {type: string}
                            value: {type: string, pattern: '\{secret\}'}
                            basic: {type: string}
                            query: {type: string}
                            path: {type: string, pattern: '^/.*\{secret\}'}
                            when: {type: string, enum: [always, placeholder]}
                            sigv4:
                              type: object
                              properties: {service: {type: string}, region: {type: string}, allowNewKeys: {type: boolean}}
            status:
              type: object
              properties:
                warnings: {description: Rules that have no effect., type: array, items: {type: string}}
                conditions:
                  type: array
                  items:
                    type: object
                    properties:
                      type: {type: string}
                      status: {type: string}
                      reason: {type: string}
                      message: {type: string}
                      observedGeneration: {type: integer}
                      lastTransitionTime: {type: string, format: date-time}
