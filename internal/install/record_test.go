package install

import "testing"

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
