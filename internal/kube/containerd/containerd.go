// Package containerd asks containerd what neither CNI nor NRI tells. The answers do not depend on the API server.
package containerd

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	containers "github.com/containerd/containerd/api/services/containers/v1"
	namespaces "github.com/containerd/containerd/api/services/namespaces/v1"
	sandboxes "github.com/containerd/containerd/api/services/sandbox/v1"
	"github.com/opencontainers/runtime-spec/specs-go"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
)

// Client is a connection.
type Client struct{ *grpc.ClientConn }

// Connect connects at the first request.
func Connect(socket string) (Client, error) {
	conn, err := grpc.NewClient("unix://"+socket, grpc.WithTransportCredentials(insecure.NewCredentials()))
	return Client{conn}, err
}

const kubernetes = "k8s.io" // kubelet's namespace

func forKubernetes(ctx context.Context) context.Context {
	return metadata.AppendToOutgoingContext(ctx, "containerd-namespace", kubernetes)
}

// Check fails unless this is a containerd that kubelet uses.
func (c Client) Check(ctx context.Context) error {
	list, err := namespaces.NewNamespacesClient(c).List(ctx, &namespaces.ListNamespacesRequest{})
	if err == nil && !slices.ContainsFunc(list.GetNamespaces(), func(n *namespaces.Namespace) bool { return n.GetName() == kubernetes }) {
		err = errors.New("it runs no pods")
	}
	return err
}

// Pod is a pod as kubelet has asked for it.
type Pod struct {
	Labels map[string]string
	DNS    struct{ Servers, Searches, Options []string } `json:"dns_config"`
	// Runtime is the kind of its shim, such as io.containerd.runc.v2.
	Runtime string `json:"-"`
}

// ResolvConf returns the file as it was before the pod could change it.
func (p Pod) ResolvConf() (text string) {
	for _, server := range p.DNS.Servers {
		text += "nameserver " + server + "\n"
	}
	return text + "search " + strings.Join(p.DNS.Searches, " ") + "\noptions " + strings.Join(p.DNS.Options, " ") + "\n"
}

// Pod finds a pod by the id of its sandbox, also while its network is being made. containerd 1 has a container by then,
// and containerd 2 a sandbox.
func (c Client) Pod(ctx context.Context, id string) (Pod, error) {
	ctx = forKubernetes(ctx)
	sandbox, err := sandboxes.NewStoreClient(c).Get(ctx, &sandboxes.StoreGetRequest{SandboxID: id})
	record, runtime := sandbox.GetSandbox().GetExtensions()["metadata"], sandbox.GetSandbox().GetRuntime().GetName()
	if record == nil {
		container, failure := containers.NewContainersClient(c).Get(ctx, &containers.GetContainerRequest{ID: id})
		record, runtime = container.GetContainer().GetExtensions()["io.cri-containerd.sandbox.metadata"], container.GetContainer().GetRuntime().GetName()
		err = errors.Join(err, failure)
	}
	var found struct{ Metadata struct{ Config *Pod } }
	if json.Unmarshal(record.GetValue(), &found) != nil || found.Metadata.Config == nil {
		return Pod{}, errors.Join(fmt.Errorf("containerd has no record of the pod %s", id), err)
	}
	found.Metadata.Config.Runtime = runtime
	return *found.Metadata.Config, nil
}

// Spec returns the description of a container that has been created.
func (c Client) Spec(ctx context.Context, id string) (spec specs.Spec, err error) {
	found, err := containers.NewContainersClient(c).Get(forKubernetes(ctx), &containers.GetContainerRequest{ID: id})
	if err == nil {
		err = json.Unmarshal(found.GetContainer().GetSpec().GetValue(), &spec)
	}
	return spec, err
}
