// Package problem gives errors a type where their remedy depends on who reads them.
//
// A lower package says what went wrong, and gives it a Reason. The program at
// the top adds what to do: the plugin names its flags, and the runner its own.
package problem

import (
	"errors"
	"fmt"
	"maps"
	"slices"
)

// A Reason is a kind of failure.
type Reason string

// These are the reasons. An error without one has the empty Reason.
const (
	ClusterUnreachable Reason = "ClusterUnreachable"
	ConnectionStalled  Reason = "ConnectionStalled"
	Unauthorized       Reason = "Unauthorized"
	// CredentialPluginDenied means that the user's policy does not allow the kubeconfig's credential plugin to run.
	CredentialPluginDenied Reason = "CredentialPluginDenied"
	CredentialPluginFailed Reason = "CredentialPluginFailed"
	// UpgradeRefused means that a proxy in front of the API server refuses the HTTP upgrade that port-forward needs.
	UpgradeRefused Reason = "UpgradeRefused"
	// These mean that an RBAC permission is missing: across all namespaces, on a namespace's pods, or on anything else.
	ClusterForbidden  Reason = "ClusterForbidden"
	PodsForbidden     Reason = "PodsForbidden"
	Forbidden         Reason = "Forbidden"
	NamespaceNotFound Reason = "NamespaceNotFound"

	WebhookMissing Reason = "WebhookMissing"
	// WebhookSkipsNamespace means that the pod is in kube-system or fnrunner-system, where the webhook never acts.
	WebhookSkipsNamespace Reason = "WebhookSkipsNamespace"
	// WebhookUnreachable means that there was no reply at all, and WebhookDown any other failure to call it.
	WebhookUnreachable Reason = "WebhookUnreachable"
	WebhookDown        Reason = "WebhookDown"
	// WebhookPortTaken means that some other server answers on its port.
	WebhookPortTaken Reason = "WebhookPortTaken"
	// WebhookTooOld means that the webhook is from an earlier release than its caller needs.
	WebhookTooOld Reason = "WebhookTooOld"

	// NotIsolated means that a namespace which enforces isolation has refused a pod.
	NotIsolated Reason = "NotIsolated"
	// ImageNotAllowed means that an image is not on the operator's allow-list.
	ImageNotAllowed Reason = "ImageNotAllowed"

	// UploadRefused means that a policy refused a pod that would receive its wrapper by upload.
	UploadRefused Reason = "UploadRefused"

	// PodCountQuota is a quota on the number of pods, and PodSizeQuota a quota or LimitRange on CPU or memory.
	PodCountQuota Reason = "PodCountQuota"
	PodSizeQuota  Reason = "PodSizeQuota"

	InvalidImage Reason = "InvalidImage"
	// ImageNotFound and ImageDenied are a registry's answers, and ImageLookup is any other failure to read an image.
	ImageNotFound Reason = "ImageNotFound"
	ImageDenied   Reason = "ImageDenied"
	ImageLookup   Reason = "ImageLookup"
	// TagUnchecked means that a tag could not be compared with a warm pod's digest. It wraps the lookup's error.
	TagUnchecked     Reason = "TagUnchecked"
	ImagePull        Reason = "ImagePull"
	WrapperImagePull Reason = "WrapperImagePull"
	// UploadImagePull means that the node cannot pull busybox, which receives the wrapper where there is no webhook.
	UploadImagePull Reason = "UploadImagePull"
	ImageNeverPull  Reason = "ImageNeverPull"

	PodNotReady Reason = "PodNotReady"
	// Sandboxed means that port-forward cannot reach into a pod's runtime class, such as gVisor.
	Sandboxed       Reason = "Sandboxed"
	PodBusy         Reason = "PodBusy"
	OutOfMemory     Reason = "OutOfMemory"
	RunnerTimeout   Reason = "RunnerTimeout"
	FunctionTimeout Reason = "FunctionTimeout"
	// TimeoutAmongPods is a FunctionTimeout of a call that may have competed for CPU with the same caller's other calls.
	TimeoutAmongPods Reason = "TimeoutAmongPods"

	// RegistryCertificate means that a registry's certificate is not trusted, and RegistryPlainHTTP that it has no TLS.
	RegistryCertificate Reason = "RegistryCertificate"
	RegistryPlainHTTP   Reason = "RegistryPlainHTTP"
	RegistryUnreachable Reason = "RegistryUnreachable"
	RegistryRateLimit   Reason = "RegistryRateLimit"
	// RegistryAddressForbidden means that a server refuses to connect to a registry on loopback or a link-local address.
	RegistryAddressForbidden Reason = "RegistryAddressForbidden"
	// CatalogMoved is for an image in the function catalog's former registry.
	CatalogMoved Reason = "CatalogMoved"
	ImagePush    Reason = "ImagePush"

	// ScriptLanguage means that a script's file extension names no known language.
	ScriptLanguage Reason = "ScriptLanguage"
	// InstallScripts means that installing a script's dependency could run its code.
	InstallScripts Reason = "InstallScripts"

	// ReadOnlyRoot means that a function failed after it tried to write to its read-only root filesystem.
	ReadOnlyRoot Reason = "ReadOnlyRoot"
	// NetworkNotBlocked means that the node cannot apply the seccomp filter that blocks a function's network.
	NetworkNotBlocked Reason = "NetworkNotBlocked"

	// NonKRMFile is for a YAML file of a package that holds something other than resources.
	NonKRMFile     Reason = "NonKRMFile"
	NoKptfile      Reason = "NoKptfile"
	ExecNotAllowed Reason = "ExecNotAllowed"
	// PackageEmptied means that the functions left a package with no resources, or with no Kptfile.
	PackageEmptied Reason = "PackageEmptied"
	// FailingResult means that a function exited with 0, but the severity of one of its results fails the step.
	FailingResult Reason = "FailingResult"
	// InvalidOutput means that a function's stdout is not a ResourceList.
	InvalidOutput Reason = "InvalidOutput"
)

// An Error is an error with a Reason.
type Error struct {
	Reason Reason
	Err    error
}

// New returns an Error with a fixed message.
func New(reason Reason, text string) error { return &Error{Reason: reason, Err: errors.New(text)} }

// Errorf returns an Error whose message is formatted as by fmt.Errorf.
func Errorf(reason Reason, format string, args ...any) error {
	return &Error{Reason: reason, Err: fmt.Errorf(format, args...)}
}

func (e *Error) Error() string { return e.Err.Error() }
func (e *Error) Unwrap() error { return e.Err }

// ReasonOf returns the Reason of the first Error that an error wraps.
func ReasonOf(err error) Reason {
	if e, ok := errors.AsType[*Error](err); ok {
		return e.Reason
	}
	return ""
}

// Reasons returns every Reason that an error wraps, the innermost first.
func Reasons(err error) []Reason {
	e, ok := errors.AsType[*Error](err)
	if !ok {
		return nil
	}
	return append(Reasons(e.Err), e.Reason)
}

// Remedies say what to do about each Reason, in one program's terms.
type Remedies map[Reason]string

// With returns a copy that also has more remedies, which take precedence.
func (r Remedies) With(more Remedies) Remedies {
	all := maps.Clone(r)
	maps.Copy(all, more)
	return all
}

// A remedied error already has its remedies, so Add leaves it alone.
type remedied struct{ error }

func (r remedied) Unwrap() error { return r.error }

// Add appends the remedy for each of an error's Reasons to its message. It returns nil for nil.
func (r Remedies) Add(err error) error {
	if _, done := errors.AsType[remedied](err); done {
		return err
	}
	for _, reason := range slices.Compact(Reasons(err)) {
		if remedy := r[reason]; remedy != "" {
			err = remedied{error: fmt.Errorf("%w; %s", err, remedy)}
		}
	}
	return err
}
