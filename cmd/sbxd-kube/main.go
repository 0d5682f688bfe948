// Command sbxd-kube guards Kubernetes pods. It is the node agent and the CNI plugin, and writes the policies' statuses.
//
//go:debug netdns=go
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"slices"
	"syscall"

	"github.com/spf13/cobra"

	"sbxd/internal/kube/agent"
	"sbxd/internal/kube/cluster"
	"sbxd/internal/kube/cni"
)

// The service ends with the thread that started it, so that must be the main one.
func init() { runtime.LockOSThread() }

func main() {
	cni.Main()
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	err := rootCommand().ExecuteContext(ctx)
	if stop(); err != nil {
		fmt.Fprintln(os.Stderr, "sbxd-kube:", err)
		os.Exit(1)
	}
}

func rootCommand() *cobra.Command {
	var o agent.Options
	root := &cobra.Command{Use: "sbxd-kube", Short: "sbxd for Kubernetes; the chart runs it", SilenceErrors: true, SilenceUsage: true}
	root.CompletionOptions.DisableDefaultCmd = true
	root.PersistentFlags().StringVar(&o.Account, "account", "/var/run/secrets/kubernetes.io/serviceaccount", "the `DIR` of the service account's files")
	inCluster := func(name, short string, run func(*cluster.Cluster, context.Context) error) *cobra.Command {
		return &cobra.Command{Use: name, Short: short, Args: cobra.NoArgs, RunE: func(cmd *cobra.Command, _ []string) error {
			c, err := cluster.Connect(o.Account)
			if err != nil {
				return err
			}
			return run(c, cmd.Context())
		}}
	}
	root.AddCommand(agentCommand(&o),
		inCluster("status", "Keep the status of every EgressPolicy", func(c *cluster.Cluster, ctx context.Context) error { c.KeepStatuses(ctx); return nil }),
		inCluster("uninstall", "Have every agent restore its node", (*cluster.Cluster).Uninstall))
	return root
}

func agentCommand(o *agent.Options) *cobra.Command {
	var inPod bool
	cmd := &cobra.Command{Use: "agent", Short: "Guard this node's labelled pods", Args: cobra.NoArgs, RunE: func(cmd *cobra.Command, _ []string) error {
		if !inPod {
			return agent.Run(cmd.Context(), *o, cmd.OutOrStdout())
		}
		return agent.EnterNode(*o, func(there agent.Options) []string {
			return slices.Concat(os.Args[1:], []string{"--enter-node=false", "--account", there.Account, "--sbxd", there.Sbxd})
		})
	}}
	flags := cmd.Flags()
	flags.BoolVar(&inPod, "enter-node", false, "leave the pod's mounts for the node's first")
	flags.StringVar(&o.Node, "node", "", "the node's `NAME`")
	flags.StringVar(&o.Taint, "taint", "", "remove the taint `KEY` from the node once pods are guarded there")
	flags.StringVar(&o.Sbxd, "sbxd", "/sbxd", "the `BINARY` of sbxd to install")
	flags.StringVar(&o.Dir, "dir", "/run/sbxd-kube", "the `DIR` for state, which should be in memory")
	flags.StringVar(&o.CNIBin, "cni-bin", "/opt/cni/bin", "the `DIR` of CNI's plugins")
	flags.StringVar(&o.CNIConfig, "cni-config", "/etc/cni/net.d", "the `DIR` of CNI's networks")
	flags.StringVar(&o.Containerd, "containerd", "/run/containerd/containerd.sock", "containerd's `SOCKET`")
	flags.StringVar(&o.NRI, "nri", "/var/run/nri/nri.sock", "NRI's `SOCKET`")
	flags.StringVar(&o.Listen, "listen", ":9753", "the `ADDRESS` for /metrics and /ready")
	return cmd
}
