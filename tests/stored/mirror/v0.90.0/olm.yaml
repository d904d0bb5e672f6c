# A small release in OLM's shape, for tests and scripts/try.sh. Its images do not exist.
---
apiVersion: v1
kind: Namespace
metadata:
  name: olm
---
apiVersion: v1
kind: Namespace
metadata:
  name: operators
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: olm-operator-serviceaccount, namespace: olm}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: sample-olm}
rules:
  - {apiGroups: [operators.coreos.com], resources: ["*"], verbs: ["*"]}
  - {apiGroups: [apps], resources: [deployments], verbs: [get, list, watch, create, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: olm-operator-binding-olm}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: sample-olm}
subjects: [{kind: ServiceAccount, name: olm-operator-serviceaccount, namespace: olm}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: sample-olm-view}
rules:
  - {apiGroups: [operators.coreos.com], resources: [subscriptions], verbs: [get, list]}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: retired-settings, namespace: olm}
data: {mode: old}
---
apiVersion: operators.coreos.com/v1
kind: OLMConfig
metadata: {name: cluster}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: olm-operator, namespace: olm, labels: {app: olm-operator}}
spec:
  replicas: 1
  strategy: {type: RollingUpdate}
  selector: {matchLabels: {app: olm-operator}}
  template:
    metadata: {labels: {app: olm-operator}}
    spec:
      serviceAccountName: olm-operator-serviceaccount
      nodeSelector: {kubernetes.io/os: linux}
      containers:
        - name: olm-operator
          image: registry.example/sample/olm:v0.90.0
          command: [/bin/olm]
          args: [--namespace, $(OPERATOR_NAMESPACE), --writeStatusName, ""]
          env:
            - {name: OPERATOR_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
          resources: {requests: {cpu: 10m, memory: 160Mi}}
          ports: [{containerPort: 8080}, {name: metrics, containerPort: 8081}]
          readinessProbe: {httpGet: {path: /healthz, port: 8080}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: catalog-operator, namespace: olm, labels: {app: catalog-operator}}
spec:
  replicas: 1
  strategy: {type: RollingUpdate}
  selector: {matchLabels: {app: catalog-operator}}
  template:
    metadata: {labels: {app: catalog-operator}}
    spec:
      serviceAccountName: olm-operator-serviceaccount
      nodeSelector: {kubernetes.io/os: linux}
      containers:
        - name: catalog-operator
          image: registry.example/sample/olm:v0.90.0
          command: [/bin/catalog]
          args:
            - --namespace
            - olm
            - --util-image
            - registry.example/sample/olm:v0.90.0
          resources: {requests: {cpu: 10m, memory: 80Mi}}
          ports: [{containerPort: 8080}, {name: metrics, containerPort: 8081}]
          readinessProbe: {httpGet: {path: /healthz, port: 8080}}
---
apiVersion: operators.coreos.com/v1
kind: OperatorGroup
metadata: {name: global-operators, namespace: operators}
---
apiVersion: operators.coreos.com/v1
kind: OperatorGroup
metadata: {name: olm-operators, namespace: olm}
spec: {targetNamespaces: [olm]}
---
apiVersion: operators.coreos.com/v1alpha1
kind: ClusterServiceVersion
metadata: {name: packageserver, namespace: olm, labels: {olm.version: v0.90.0}}
spec:
  displayName: Sample package server
  install:
    strategy: deployment
    spec:
      deployments:
        - name: packageserver
          spec:
            replicas: 2
            strategy: {type: RollingUpdate, rollingUpdate: {maxUnavailable: 1, maxSurge: 1}}
            selector: {matchLabels: {app: packageserver}}
            template:
              metadata: {labels: {app: packageserver}}
              spec:
                serviceAccountName: olm-operator-serviceaccount
                nodeSelector: {kubernetes.io/os: linux}
                containers:
                  - name: packageserver
                    image: registry.example/sample/olm:v0.90.0
                    command: [/bin/package-server, --secure-port, "5443", --global-namespace, olm]
                    imagePullPolicy: Always
                    ports: [{containerPort: 5443}]
  version: v0.90.0
  apiservicedefinitions:
    owned:
      - {group: packages.operators.coreos.com, version: v1, kind: PackageManifest, name: packagemanifests, deploymentName: packageserver, containerPort: 5443}
---
apiVersion: operators.coreos.com/v1alpha1
kind: CatalogSource
metadata: {name: operatorhubio-catalog, namespace: olm}
spec:
  sourceType: grpc
  image: registry.example/sample/catalog:latest
