package main

import "github.com/spf13/cobra"

func connsCommand() *cobra.Command { return &cobra.Command{Use: "conns", Hidden: true} }
