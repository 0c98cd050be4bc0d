package node

import "skerry.dev/skerry/region/membership/keys"

// openKeys has the region's schedulers act for the node wherever the deployment's keys are needed.
func (c *controlPlane) openKeys() (*keys.Client, error) {
	addresses := func() (all []string) {
		for _, address := range c.knownSchedulers() {
			all = append(all, address.String())
		}
		return all
	}
	return keys.NewClient(c.cfg.Credentials, addresses, c.cfg.Logger)
}
