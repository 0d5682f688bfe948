package guard

// DefaultEnv returns variables that the keys' clients need, such as AWS's region. A policy's own take precedence.
func (a Access) DefaultEnv() []string { return a.keys.Defaults }
