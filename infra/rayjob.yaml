# lakeloc submit train-hcl --lake s3://example-bucket/lake --kuberay
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: lakeloc-train-hcl
spec:
  entrypoint: python -m lakeloc.cli.entry eyJ2ZXJzaW9uIjogIjAuMy4wIiwgImxha2UiOiAiczM6Ly9leGFtcGxlLWJ1Y2tldC9sYWtlIiwgInNwZWMiOiB7ImtpbmQiOiAidHJhaW4iLCAiZW5naW5lIjogInJheSIsICJmb3JjZSI6IGZhbHNlLCAid29ya2VycyI6IG51bGwsICJkZXZpY2UiOiAiYXV0byIsICJ3YWl0X2Zvcl9ub2Rlc19zZWNvbmRzIjogOTAwLjAsICJkYXRhc2V0IjogImhjbCIsICJpbmdlc3QiOiB7InNvdXJjZXMiOiBbInJhdy9oY2wiXSwgImlmX21pc3NpbmciOiAiRG93bmxvYWQgSENMX0ZpZzFfYWRhdGEuaDVhZCwgSENMX0ZpZzFfY2VsbF9JbmZvLnhsc3ggYW5kIGFubm90YXRpb25fcm1iYXRjaF9kYXRhX3JldmlzZWQ0MTcuemlwIGZyb20gaHR0cHM6Ly9maWdzaGFyZS5jb20vYXJ0aWNsZXMvZGF0YXNldC9IQ0xfREdFX0RhdGEvNzIzNTQ3MTsgb3Igc2NEZWVwU29ydCdzIGh1bWFuXypfZGF0YSBhbmQgaHVtYW5fKl9jZWxsdHlwZS5jc3YgZmlsZXMgZnJvbSBodHRwczovL2dpdGh1Yi5jb20vWkpVRmFuTGFiL3NjRGVlcFNvcnQvcmVsZWFzZXMuIiwgImRvd25sb2FkcyI6IHsicmF3L2hjbCI6IFsiZmlnc2hhcmU6Ly83MjM1NDcxLzE3NzI3MzY1IiwgImZpZ3NoYXJlOi8vNzIzNTQ3MS8yMTc1ODgzNSIsICJmaWdzaGFyZTovLzcyMzU0NzEvMjI0NDc4OTgiXX19LCAidG8iOiBudWxsLCAiZGVsdGEiOiBudWxsLCAibW9kZWwiOiAiaGNsIiwgInJlZmVyZW5jZXMiOiBbXSwgInRlcm1zIjogImhjbCIsICJhYm91dCI6IHsic3VtbWFyeSI6IG51bGwsICJzb3VyY2VzIjogW10sICJsaWNlbmNlIjogbnVsbCwgIm5vdF9mb3IiOiBbXX0sICJwcmVzZXQiOiAidHJhbnNmb3JtZXIiLCAic2V0dGluZ3MiOiB7ImdlbmVzIjogIjYxNDQiLCAiYmFsYW5jZSI6ICIwLjI1IiwgInRoaW5uaW5nIjogIjAuNyIsICJwYW5lbF9zaGFyZSI6ICIwLjE1IiwgImdlbmVfZHJvcCI6ICIwLjE1In0sICJzZWVkIjogMCwgIndoZXJlIjogW10sICJzcGxpdF9ieSI6IG51bGwsICJ0ZXN0X2ZyYWN0aW9uIjogMC4yLCAidGVzdF93aGVyZSI6IFtdLCAidmFsaWRhdGlvbl9mcmFjdGlvbiI6IDAuMSwgInBlciI6IG51bGwsICJmcm9tIjogbnVsbH0sICJwcm9iZSI6IG51bGx9
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 60
  rayClusterSpec:
    rayVersion: 2.61.0
    enableInTreeAutoscaling: true
    autoscalerOptions:
      version: v2
      idleTimeoutSeconds: 120
    authOptions:
      mode: token
    headGroupSpec:
      rayStartParams:
        num-cpus: '0'
      template:
        spec:
          serviceAccountName: lakeloc
          containers:
          - name: head
            image: lakeloc:0.3.0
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
            env:
            - name: LAKELOC_MAX_CPUS
              value: '32'
            - name: LAKELOC_MAX_GPUS
              value: '4'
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
            image: lakeloc:0.3.0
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
      rayStartParams:
        num-cpus: '0'
      template:
        spec:
          serviceAccountName: lakeloc
          containers:
          - name: worker
            image: lakeloc:0.3.0-gpu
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
