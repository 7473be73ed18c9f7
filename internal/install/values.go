package install

// DefaultWebhookPort is a port that the control planes of private GKE clusters can reach.
const DefaultWebhookPort = 10250

// Values are those of the chart's values that install sets. A zero field keeps the default in the chart's values.yaml,
// which also explains each.
type Values struct {
	Image struct {
		Registry      string            `json:"registry,omitempty"`
		Tag           string            `json:"tag,omitempty"`
		Digests       map[string]string `json:"digests,omitempty"`
		PullSecret    string            `json:"pullSecret,omitempty"`
		Architectures []string          `json:"architectures,omitempty"`
	} `json:"image"`
	AllowedImages []string `json:"allowedImages,omitempty"`
	Registries    struct {
		Mirrors          []string `json:"mirrors,omitempty"`
		PlainHTTP        []string `json:"plainHTTP,omitempty"`
		CA               string   `json:"ca,omitempty"`
		AllowedNetworks  []string `json:"allowedNetworks,omitempty"`
		CloudCredentials bool     `json:"cloudCredentials,omitempty"`
		PullSecretsFrom  []string `json:"pullSecretsFrom,omitempty"`
	} `json:"registries"`
	Env     map[string]string `json:"env,omitempty"`
	Webhook struct {
		Replicas    int    `json:"replicas,omitempty"`
		Port        int32  `json:"port,omitempty"`
		HostNetwork bool   `json:"hostNetwork,omitempty"`
		TLSSecret   string `json:"tlsSecret,omitempty"`
	} `json:"webhook"`
	Runner struct {
		Enabled   bool `json:"enabled,omitempty"`
		AllowOpen bool `json:"allowOpen,omitempty"`
	} `json:"runner"`
}

// ImageName returns the full name that the chart gives one of fnrunner's images.
func (v Values) ImageName(base string) string {
	return v.Image.Registry + "/" + base + ":" + v.Image.Tag + "@" + v.Image.Digests[base]
}
