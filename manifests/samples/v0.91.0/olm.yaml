# A small release in OLM's shape, for tests and scripts/try.sh. Its images do not exist.
---
apiVersion: v1
kind: Namespace
metadata:
  name: olm
  labels: {pod-security.kubernetes.io/enforce: restricted}
---
apiVersion: v1
kind: Namespace
metadata:
  name: operators
  labels: {pod-security.kubernetes.io/enforce: baseline}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: default-deny-all-traffic, namespace: olm}
spec:
  podSelector: {}
  policyTypes: [Ingress, Egress]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: olm-pods, namespace: olm}
spec:
  podSelector:
    matchExpressions: [{key: app, operator: In, values: [olm-operator, catalog-operator, packageserver]}]
  ingress: [{ports: [{port: metrics}, {port: 5443}]}]
  egress: [{}]
  policyTypes: [Ingress, Egress]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: default-allow-all, namespace: operators}
spec:
  podSelector: {}
  ingress: [{}]
  egress: [{}]
  policyTypes: [Ingress, Egress]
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
apiVersion: operators.coreos.com/v1
kind: OLMConfig
metadata: {name: cluster}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: olm-operator, namespace: olm, labels: {app: olm-operator}}
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector: {matchLabels: {app: olm-operator}}
  template:
    metadata: {labels: {app: olm-operator}}
    spec:
      serviceAccountName: olm-operator-serviceaccount
      nodeSelector: {kubernetes.io/os: linux}
      securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: olm-operator
          image: registry.example/sample/olm:v0.91.0
          command: [/bin/olm]
          args: [--namespace, $(OPERATOR_NAMESPACE), --writeStatusName, ""]
          env:
            - {name: OPERATOR_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
          resources: {requests: {cpu: 10m, memory: 160Mi}}
          ports: [{name: metrics, containerPort: 8080}]
          readinessProbe: {httpGet: {path: /healthz, port: 8080}}
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: catalog-operator, namespace: olm, labels: {app: catalog-operator}}
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector: {matchLabels: {app: catalog-operator}}
  template:
    metadata: {labels: {app: catalog-operator}}
    spec:
      serviceAccountName: olm-operator-serviceaccount
      nodeSelector: {kubernetes.io/os: linux}
      securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: catalog-operator
          image: registry.example/sample/olm:v0.91.0
          command: [/bin/catalog]
          args:
            - --namespace
            - olm
            - --opmImage=registry.example/sample/opm:v1.91.0
            - --util-image
            - registry.example/sample/olm:v0.91.0
          resources: {requests: {cpu: 10m, memory: 80Mi}}
          ports: [{name: metrics, containerPort: 8080}]
          readinessProbe: {httpGet: {path: /healthz, port: 8080}}
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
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
metadata: {name: packageserver, namespace: olm, labels: {olm.version: v0.91.0}}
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
                securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
                containers:
                  - name: packageserver
                    image: registry.example/sample/olm:v0.91.0
                    command: [/bin/package-server, --secure-port, "5443", --global-namespace, olm]
                    imagePullPolicy: Always
                    ports: [{containerPort: 5443}]
                    securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
  version: v0.91.0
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
  grpcPodConfig: {securityContextConfig: restricted}
