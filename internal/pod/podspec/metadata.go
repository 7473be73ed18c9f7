package podspec

// These are the labels of the pods that fnrunner builds.
const (
	// HashLabel marks a pod or a Service as a pool's, and holds the hash of its Spec.
	HashLabel = "fnrunner.dev/hash"
	// podLabel holds the pod's own name, so that a Service can select that one pod.
	podLabel        = "fnrunner.dev/pod"
	deploymentLabel = "fnrunner.dev/deployment"
	managedByLabel  = "app.kubernetes.io/managed-by"
	managedBy       = "fnrunner"
)

// These annotations record how a pod was made.
const (
	// ImageAnnotation holds the function's image as it was written, before any rewrite rule.
	ImageAnnotation = "fnrunner.dev/image"
	// ImageCommandAnnotation is on a pod whose argv was read from its image. It holds a CommandHash,
	// so that it no longer matches in a copy of the pod whose image or argv was edited.
	ImageCommandAnnotation = "fnrunner.dev/image-command"
	// TemplateAnnotation holds the Source of the pod's template, and TemplateVersionAnnotation its Version.
	TemplateAnnotation        = "fnrunner.dev/template"
	TemplateVersionAnnotation = "fnrunner.dev/template-version"
	// ClusterVersionAnnotation is on a pod that has been given the cluster's template, and holds its ClusterVersion.
	ClusterVersionAnnotation = "fnrunner.dev/cluster-template-version"
	// OriginsAnnotation holds the pod's Origins, as JSON.
	OriginsAnnotation = "fnrunner.dev/layers"
	// RefreshAnnotation is "true" if the lookup of the image must accept no cached answer.
	RefreshAnnotation = "fnrunner.dev/refresh-image"
	// addedAnnotation, set to "true", marks a pod that was added for a burst of load.
	addedAnnotation = "fnrunner.dev/added"
	// scriptAnnotation is on a Deployment's pods that run scripts, and identifies their environment.
	scriptAnnotation = "fnrunner.dev/script-environment"
)
