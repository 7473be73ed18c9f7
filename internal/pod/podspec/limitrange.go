package podspec

import (
	"math"
	"regexp"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/kubectl-fnrunner/fnrunner/templating"
)

// These match the API server's words when a LimitRange refuses a pod. The last is for a LimitRange's default limit.
var (
	aboveMaximum = regexp.MustCompile(`maximum (cpu|memory) usage per \w+ is ([\w.]+), but`)
	belowMinimum = regexp.MustCompile(`minimum (cpu|memory) usage per \w+ is ([\w.]+), but`)
	aboveRatio   = regexp.MustCompile(`(cpu|memory) max limit to request ratio per \w+ is ([\w.]+), but provided ratio is ([\d.]+)`)
	aboveLimit   = regexp.MustCompile(`must be less than or equal to (cpu|memory) limit of ([\w.]*\w)`)
)

// FitLimitRange returns a copy of a pod whose default requests and limit fit the LimitRange that refused it.
// It reports false for any other error, or if no default is left to move. A caller need not be allowed to read
// LimitRanges, so the bounds are taken from the refusal.
func FitLimitRange(pod *corev1.Pod, refusal error) (*corev1.Pod, bool) {
	if refusal == nil {
		return pod, false
	}
	own := templating.Function(pod).Resources
	fitted := *own.DeepCopy()
	defaults := defaultResources()
	// move sets a request or a limit that is still the default, if it is on the wrong side of the bound.
	move := func(list, defaults corev1.ResourceList, name corev1.ResourceName, bound resource.Quantity, wrongSide int) {
		if quantity, isSet := list[name]; isSet && quantity.Equal(defaults[name]) && quantity.Cmp(bound) == wrongSide {
			list[name] = bound
		}
	}
	for name, bound := range bounds(refusal, aboveMaximum, aboveLimit) {
		move(fitted.Limits, defaults.Limits, name, bound, 1)
		move(fitted.Requests, defaults.Requests, name, bound, 1)
	}
	for name, bound := range bounds(refusal, belowMinimum) {
		move(fitted.Limits, defaults.Limits, name, bound, -1)
		move(fitted.Requests, defaults.Requests, name, bound, -1)
	}
	// Fix the ratio last, since moving the limit changes it.
	if equality.Semantic.DeepEqual(fitted, own) {
		for _, match := range aboveRatio.FindAllStringSubmatch(refusal.Error(), -1) {
			name := corev1.ResourceName(match[1])
			move(fitted.Requests, defaults.Requests, name, requestForRatio(own.Requests[name], match[2], match[3]), -1)
		}
	}
	if equality.Semantic.DeepEqual(fitted, own) {
		return pod, false
	}

	// The init containers that fnrunner adds have copies of the function's requests and limits.
	pod = pod.DeepCopy()
	templating.Function(pod).Resources = fitted
	for i, container := range pod.Spec.InitContainers {
		if container.RestartPolicy == nil && equality.Semantic.DeepEqual(container.Resources, own) {
			pod.Spec.InitContainers[i].Resources = fitted
		}
	}
	return pod, true
}

func bounds(refusal error, patterns ...*regexp.Regexp) corev1.ResourceList {
	found := corev1.ResourceList{}
	for _, pattern := range patterns {
		for _, match := range pattern.FindAllStringSubmatch(refusal.Error(), -1) {
			if bound, err := resource.ParseQuantity(match[2]); err == nil {
				found[corev1.ResourceName(match[1])] = bound
			}
		}
	}
	return found
}

// requestForRatio returns the smallest request that brings the ratio of limit to request down to the allowed one.
func requestForRatio(request resource.Quantity, allowedText, providedText string) resource.Quantity {
	allowed, allowedErr := resource.ParseQuantity(allowedText)
	provided, providedErr := strconv.ParseFloat(providedText, 64)
	if allowedErr != nil || providedErr != nil || allowed.IsZero() {
		return request
	}
	factor := provided / allowed.AsApproximateFloat64()
	if request.Format == resource.BinarySI {
		const mebibyte = 1 << 20
		return *resource.NewQuantity(int64(math.Ceil(float64(request.Value())*factor/mebibyte))*mebibyte, request.Format)
	}
	return *resource.NewMilliQuantity(int64(math.Ceil(float64(request.MilliValue())*factor)), request.Format)
}
