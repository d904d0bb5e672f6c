apiVersion: batch/v1
kind: Job
metadata:
  name: olm-upgrade
  namespace: olm-upgrade
  annotations:
    argocd.argoproj.io/hook: Sync
    argocd.argoproj.io/hook-delete-policy: BeforeHookCreation
    argocd.argoproj.io/sync-wave: "1"
    # A Job cannot be edited, so Flux must replace it when the version changes.
    kustomize.toolkit.fluxcd.io/force: enabled
spec:
  # A failed upgrade has been rolled back, and trying again would only repeat the outage.
  backoffLimit: 0
  # An evicted run, though, is finished by the next.
  podFailurePolicy:
    rules:
      - action: Ignore
        onPodConditions:
          - type: DisruptionTarget
            status: "True"
  template:
    spec:
      serviceAccountName: olm-upgrade
      restartPolicy: Never
      securityContext:
        # No runAsUser: OpenShift assigns one from the namespace's range, and elsewhere the image's numeric USER applies.
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: olm-upgrade
          # A name that can never resolve, so that no stranger's image gets this account.
          image: registry.invalid/olm-upgrade
          args: [apply, v0.46.0, --yes]
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            requests: {cpu: 100m, memory: 128Mi}
            limits: {memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: tmp, emptyDir: {}}
