# A cluster on KubeRay, with Redis and Jaeger in the head's pod. It fits the schemas of KubeRay 1.7 and
# Kubernetes, and has never been launched. Build the Dockerfile beside this file, fill in its image, and run:
#
#   kubectl apply -f examples/cluster/kuberay.yaml
#   kubectl exec service/reach-head-svc -c ray -- reach deploy pipeline:app --nodes 3
#   kubectl port-forward pod/HEAD_POD 16686
#
# Deploy again whenever the head's pod is replaced. `kubectl delete raycluster reach` keeps the data.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: reach-data
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 20Gi}
---
# KubeRay opens Ray's metrics ports with no credential, so only Ray's own pods and the operator get in.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: reach
spec:
  podSelector: &own
    matchLabels: {ray.io/cluster: reach}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector: *own
        - namespaceSelector: {}
          podSelector:
            matchLabels: {app.kubernetes.io/component: kuberay-operator}
---
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: reach
spec:
  rayVersion: "2.61.0"
  enableInTreeAutoscaling: true
  authOptions: {mode: token}
  headGroupSpec:
    rayStartParams: {}
    template:
      spec:
        # The image's user belongs to this group.
        securityContext: {fsGroup: 100}
        containers:
          - name: ray
            image: &image registry.example.com/reach-pipeline:1 # FILL IN
            env:
              - {name: REACH_DATA_DIR, value: /data}
              - {name: OTEL_TRACES_EXPORTER, value: zipkin}
              - &quiet {name: RAY_USAGE_STATS_ENABLED, value: "0"}
            resources: &resources
              requests: {cpu: "4", memory: 8Gi}
              limits: {cpu: "4", memory: 8Gi}
            volumeMounts:
              - {name: data, mountPath: /data}
          - name: jaeger
            image: *image
            command: [/home/ray/package/scripts/jaeger.sh]
            resources:
              limits: {memory: 2Gi}
        volumes:
          - name: data
            persistentVolumeClaim: {claimName: reach-data}
  workerGroupSpecs:
    - groupName: workers
      minReplicas: 2
      maxReplicas: 8
      rayStartParams: {}
      template:
        spec:
          containers:
            - name: ray
              image: *image
              env: [*quiet]
              resources: *resources
