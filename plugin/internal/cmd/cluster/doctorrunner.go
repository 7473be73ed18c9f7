package cluster

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-fnrunner/fnrunner/internal/install"
	"github.com/kubectl-fnrunner/fnrunner/internal/transport/kube"
	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/trial"
)

// runner checks that a pod of the user's namespace cannot call the runner.
func (d *doctor) runner(ctx context.Context, t trial.Trial, wrapperImage string) (string, error) {
	service, err := d.client.CoreV1().Services(kube.SystemNamespace).Get(ctx, install.RunnerName, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return "it is not installed", nil
	}
	if err != nil {
		return "", skipped("you may not read its Service, so who can call it was not tested")
	}
	namespace, err := d.client.CoreV1().Namespaces().Get(ctx, d.cluster.Namespace, metav1.GetOptions{})
	if err == nil && install.MayCallRunner(namespace) {
		return "", skipped("this namespace may call it; run doctor in another, to test that it keeps strangers out")
	}
	isOpen, err := t.Reaches(ctx, wrapperImage, net.JoinHostPort(service.Spec.ClusterIP, install.RunnerPort))
	if err != nil || !isOpen {
		return "a pod of this namespace cannot call it", err
	}
	const open = "any pod can make it run any image: the cluster does not enforce its NetworkPolicy"
	record, _ := install.Cluster{Client: d.client}.ReadRecord(ctx) // Without a record, nobody has accepted an open runner.
	if slices.Contains(record, install.Flag{Name: "allow-open-runner", Value: "true"}) {
		return "", warning(fmt.Sprintf("%s, as --allow-open-runner accepts", open))
	}
	return "", errors.New(open + "\nenforce it, have the runner ask for client certificates, " +
		"or accept that with `kubectl fnrunner install --reuse-flags --allow-open-runner`")
}
