package runner

import "github.com/kubectl-fnrunner/fnrunner/internal/problem"

const (
	grantRight = "add it to the Role of the runner's ServiceAccount"
	pullSecret = "for a private one set --enable-private-registries, or imagePullSecrets in the pod template"
)

// remedies name what the runner's operator can change.
var remedies = problem.Remedies{
	problem.ClusterUnreachable: "check the API server, and the runner's connection to it",
	problem.ConnectionStalled:  "check the pod's node, and the network between it and the runner",
	problem.Unauthorized:       "check the token of the runner's ServiceAccount",
	problem.PodsForbidden:      grantRight,
	problem.Forbidden:          grantRight,
	problem.NamespaceNotFound:  "create it, or change --pod-namespace",
	problem.PodCountQuota:      "raise the quota, or lower --pod-ttl so that idle pods go sooner",
	problem.PodSizeQuota:       "change the function's resources in the pod template",
	problem.ImagePull:          "check the image's name and platform; " + pullSecret,
	problem.WrapperImagePull:   "the nodes must be able to pull WRAPPER_SERVER_IMAGE; " + pullSecret,
	problem.ImageNeverPull:     "load the image onto the node, or change imagePullPolicy in the pod template",
	problem.PodNotReady:        "the limit is the runner's --pod-ready-timeout",
	problem.PodBusy:            "raise --max-parallel-pods-per-function, or try again later",
	problem.OutOfMemory:        "raise the memory limit in the pod template",
}
