package install

import (
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

func deploymentsOf(t *testing.T, config Config) map[string]*appsv1.Deployment {
	t.Helper()
	objects, err := Render(config)
	if err != nil {
		t.Fatal(err)
	}
	deployments := map[string]*appsv1.Deployment{}
	for _, object := range objects {
		if object.GetKind() != "Deployment" {
			if len(deployments) > 0 {
				t.Errorf("%s comes after a Deployment, whose pods may need it", object.GetName())
			}
			continue
		}
		deployment := new(appsv1.Deployment)
		if err := runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, deployment); err != nil {
			t.Fatal(err)
		}
		deployments[deployment.Name] = deployment
	}
	return deployments
}

func TestConfigReachesTheServers(t *testing.T) {
	record := Record{{Name: "patch", Value: "p.yaml", Content: "a: b"}}
	deployments := deploymentsOf(t, Config{
		WebhookImage: "webhook", WrapperImage: "wrapper", RunnerImage: "runner", WithRunner: true,
		Args: []string{"--plain-http=r.test"}, WebhookPort: 9443, Record: record,
	})
	for name, image := range map[string]string{WebhookName: "webhook", RunnerName: "runner"} {
		server := deployments[name].Spec.Template.Spec.Containers[0]
		if server.Image != image || server.Env[0].Value != "wrapper" || !slices.Contains(server.Args, "--plain-http=r.test") {
			t.Errorf("%s: got %+v", name, server)
		}
	}
	webhook := deployments[WebhookName]
	wantArgs := []string{"--plain-http=r.test", "--port=9443", "--metrics-port=9444"}
	if diff := cmp.Diff(wantArgs, webhook.Spec.Template.Spec.Containers[0].Args); diff != "" {
		t.Error(diff)
	}
	if got, err := RecordOf(webhook); err != nil || !cmp.Equal(got, record) {
		t.Errorf("got the record %v and the error %v", got, err)
	}
	if deploymentsOf(t, Config{})[RunnerName] != nil {
		t.Error("there is a runner that nobody asked for")
	}
}

func TestRecordIsShownForAShellWithNoPassword(t *testing.T) {
	record := Record{
		{Name: "env", Value: "HTTPS_PROXY=http://u:secret@proxy.test"},
		{Name: "allowed-images", Value: "r.test/*"},
		{Name: "patch", Value: "it's.yaml"},
	}
	const want = `--env=HTTPS_PROXY=http://u:xxxxx@proxy.test --allowed-images='r.test/*' --patch='it'\''s.yaml'`
	if got := record.String(); got != want {
		t.Errorf("got %s", got)
	}
}
