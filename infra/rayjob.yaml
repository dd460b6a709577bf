# lakeloc submit train-hcl --lake s3://example-bucket/lake --kuberay
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: lakeloc-train-hcl
spec:
  entrypoint: python -m lakeloc.cli.entry eyJ2ZXJzaW9uIjogIjAuMS4wIiwgImxha2UiOiAiczM6Ly9leGFtcGxlLWJ1Y2tldC9sYWtlIiwgInNwZWMiOiB7ImZvcmNlIjogZmFsc2UsICJ3b3JrZXJzIjogbnVsbCwgImRldmljZSI6ICJhdXRvIiwgIndhaXRfZm9yX25vZGVzX3NlY29uZHMiOiA5MDAuMCwgImtpbmQiOiAidHJhaW4iLCAiZGF0YXNldCI6ICJoY2wiLCAibW9kZWwiOiAiaGNsIiwgImluZ2VzdCI6IHsibGFiZWxfY29sdW1uIjogbnVsbCwgIndoZXJlIjogW10sICJsYXllciI6IG51bGwsICJ2YWx1ZXMiOiBudWxsLCAiZ2Vub21lIjogbnVsbCwgImdlbmVzX2luIjogbnVsbCwgImdlbmVfbWFwIjogbnVsbCwgInBhcnRfY2VsbHMiOiA4MTkyLCAiZm9yY2UiOiBmYWxzZSwgIndvcmtlcnMiOiBudWxsLCAiZGV2aWNlIjogImF1dG8iLCAid2FpdF9mb3Jfbm9kZXNfc2Vjb25kcyI6IDkwMC4wLCAia2luZCI6ICJpbmdlc3QtY2VsbHMiLCAibmFtZSI6ICJoY2wiLCAic291cmNlcyI6IFsicmF3L2hjbCJdLCAic2FtcGxlcyI6IG51bGwsICJsYWJlbHMiOiBudWxsLCAibGFiZWxzX2J5IjogImlkIiwgImlmX21pc3NpbmciOiAiRG93bmxvYWQgSENMX0ZpZzFfYWRhdGEuaDVhZCBhbmQgSENMX0ZpZzFfY2VsbF9JbmZvLnhsc3gsIG9yIHRoZSBkZ2UgZmlsZXMgd2l0aCB0aGVpciBBbm5vIHRhYmxlcywgZnJvbSBodHRwczovL2ZpZ3NoYXJlLmNvbS9hcnRpY2xlcy9kYXRhc2V0L0hDTF9ER0VfRGF0YS83MjM1NDcxOyBvciBzY0RlZXBTb3J0J3MgaHVtYW5fKl9kYXRhIGFuZCBodW1hbl8qX2NlbGx0eXBlLmNzdiBmaWxlcyBmcm9tIGh0dHBzOi8vZ2l0aHViLmNvbS9aSlVGYW5MYWIvc2NEZWVwU29ydC9yZWxlYXNlcy4ifSwgInByZXNldCI6IG51bGwsICJzZXR0aW5ncyI6IHt9LCAic2VlZCI6IDAsICJ3aGVyZSI6IFtdLCAic3BsaXRfYnkiOiBudWxsLCAidGVzdF9mcmFjdGlvbiI6IDAuMiwgInRlc3Rfd2hlcmUiOiBbXSwgInZhbGlkYXRpb25fZnJhY3Rpb24iOiAwLjEsICJwZXIiOiBudWxsLCAiZnJvbSI6IG51bGx9LCAicHJvYmUiOiBudWxsfQ==
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 60
  rayClusterSpec:
    rayVersion: 2.61.0
    enableInTreeAutoscaling: true
    autoscalerOptions:
      version: v2
      idleTimeoutSeconds: 120
    headGroupSpec:
      rayStartParams: {}
      template:
        spec:
          serviceAccountName: lakeloc
          containers:
          - name: head
            image: lakeloc:0.1.0
            envFrom:
            - secretRef:
                name: lakeloc-aws
                optional: true
            resources:
              requests:
                cpu: 4
                memory: 16Gi
              limits:
                cpu: 4
                memory: 16Gi
    workerGroupSpecs:
    - groupName: cpu
      replicas: 0
      minReplicas: 0
      maxReplicas: 4
      rayStartParams: {}
      template:
        spec:
          serviceAccountName: lakeloc
          containers:
          - name: worker
            image: lakeloc:0.1.0
            envFrom:
            - secretRef:
                name: lakeloc-aws
                optional: true
            resources:
              requests:
                cpu: 8
                memory: 16Gi
              limits:
                cpu: 8
                memory: 16Gi
    - groupName: gpu
      replicas: 0
      minReplicas: 0
      maxReplicas: 4
      rayStartParams: {}
      template:
        spec:
          serviceAccountName: lakeloc
          containers:
          - name: worker
            image: lakeloc:0.1.0-gpu
            envFrom:
            - secretRef:
                name: lakeloc-aws
                optional: true
            resources:
              requests:
                cpu: 8
                memory: 32Gi
                nvidia.com/gpu: 1
              limits:
                cpu: 8
                memory: 32Gi
                nvidia.com/gpu: 1
          tolerations:
          - key: nvidia.com/gpu
            operator: Exists
            effect: NoSchedule
