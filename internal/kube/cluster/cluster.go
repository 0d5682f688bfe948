// Package cluster is all that sbxd-kube says to the API server.
package cluster

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
)

var (
	policies   = schema.GroupVersionResource{Group: "sbxd.internal", Version: "v1", Resource: "egresspolicies"}
	secrets    = schema.GroupVersionResource{Version: "v1", Resource: "secrets"}
	configMaps = schema.GroupVersionResource{Version: "v1", Resource: "configmaps"}
	events     = schema.GroupVersionResource{Version: "v1", Resource: "events"}
	nodes      = schema.GroupVersionResource{Version: "v1", Resource: "nodes"}
	daemonSets = schema.GroupVersionResource{Group: "apps", Version: "v1", Resource: "daemonsets"}
)

// name is that of the chart's ConfigMap and DaemonSet.
const name = "sbxd"

// Cluster is a client.
type Cluster struct {
	client    dynamic.Interface
	namespace string // the chart's
}

// Connect uses the service account whose files are in a directory. It sends nothing yet.
func Connect(account string) (*Cluster, error) {
	host, port := os.Getenv("KUBERNETES_SERVICE_HOST"), os.Getenv("KUBERNETES_SERVICE_PORT")
	namespace, err := os.ReadFile(filepath.Join(account, "namespace"))
	if host == "" || err != nil {
		return nil, errors.Join(errors.New("this must run in a pod with a service account; install the chart"), err)
	}
	client, err := dynamic.NewForConfig(&rest.Config{
		Host: "https://" + net.JoinHostPort(host, port), UserAgent: "sbxd-kube", QPS: 100, Burst: 200,
		BearerTokenFile: filepath.Join(account, "token"), TLSClientConfig: rest.TLSClientConfig{CAFile: filepath.Join(account, "ca.crt")},
	})
	return &Cluster{client, string(namespace)}, err
}

func decode[T any](object *unstructured.Unstructured) (value T, err error) {
	text, err := object.MarshalJSON()
	if err == nil {
		err = json.Unmarshal(text, &value)
	}
	return value, err
}

// Pod identifies a pod.
type Pod struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	UID       string `json:"uid"`
}

// Warn records an Event about a pod on a node.
func (c *Cluster) Warn(ctx context.Context, node string, pod Pod, reason, message string) error {
	type reference struct {
		Pod
		Kind       string `json:"kind"`
		APIVersion string `json:"apiVersion"`
	}
	text, err := json.Marshal(struct {
		metav1.TypeMeta
		Metadata metav1.ObjectMeta `json:"metadata"`
		About    reference         `json:"involvedObject"`
		Source   map[string]string `json:"source"`
		Type     string            `json:"type"`
		Reason   string            `json:"reason"`
		Message  string            `json:"message"`
		Count    int               `json:"count"`
		First    metav1.Time       `json:"firstTimestamp"`
		Last     metav1.Time       `json:"lastTimestamp"`
	}{
		metav1.TypeMeta{Kind: "Event", APIVersion: "v1"}, metav1.ObjectMeta{GenerateName: "sbxd-"}, reference{pod, "Pod", "v1"},
		map[string]string{"component": name, "host": node}, "Warning", reason, fmt.Sprintf("%.1000s", message), 1, metav1.Now(), metav1.Now(),
	})
	var event unstructured.Unstructured
	if err := errors.Join(err, event.UnmarshalJSON(text)); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	_, err = c.client.Resource(events).Namespace(pod.Namespace).Create(ctx, &event, metav1.CreateOptions{})
	return err
}

// Untaint removes a taint from a node, if it has that.
func (c *Cluster) Untaint(ctx context.Context, node, key string) error {
	object, err := c.client.Resource(nodes).Get(ctx, node, metav1.GetOptions{})
	if err != nil {
		return err
	}
	found, err := decode[struct {
		Spec struct{ Taints []struct{ Key string } }
	}](object)
	for i, taint := range found.Spec.Taints {
		if taint.Key == key {
			patch := fmt.Appendf(nil, `[{"op": "test", "path": "/spec/taints/%d/key", "value": %q}, {"op": "remove", "path": "/spec/taints/%[1]d"}]`, i, key)
			_, err := c.client.Resource(nodes).Patch(ctx, node, types.JSONPatchType, patch, metav1.PatchOptions{})
			return err
		}
	}
	return err
}

// Uninstall tells every agent to restore its node, and waits until they have. An agent is then no longer ready.
func (c *Cluster) Uninstall(ctx context.Context) error {
	patch := []byte(`{"data": {"uninstall": "true"}}`)
	if _, err := c.client.Resource(configMaps).Namespace(c.namespace).Patch(ctx, name, types.MergePatchType, patch, metav1.PatchOptions{}); err != nil {
		return err
	}
	for ; ; time.Sleep(time.Second) {
		object, err := c.client.Resource(daemonSets).Namespace(c.namespace).Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return fmt.Errorf("wait for the agents to restore their nodes: %w", err)
		}
		if set, err := decode[struct{ Status struct{ NumberReady int } }](object); err != nil || set.Status.NumberReady == 0 {
			return err
		}
	}
}
