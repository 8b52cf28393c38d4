# What the roles and the webhook need of each adapter that an entry of `adapters.custom` can `use`.
argo: {name: Workflow.v1alpha1.argoproj.io, plural: workflows, podSets: true}
spark: {name: SparkApplication.v1beta2.sparkoperator.k8s.io, plural: sparkapplications, podSets: true}
tekton: {name: PipelineRun.v1.tekton.dev, plural: pipelineruns, podSets: true}
volcano: {name: Job.v1alpha1.batch.volcano.sh, plural: jobs, podSets: true}
