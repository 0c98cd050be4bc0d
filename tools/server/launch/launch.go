// Package launch takes a deployment whose processes have just been started to
// the point where a client can use it: regions healthy, pools warm, and a key
// in an env file.
package launch

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	"skerry.dev/skerry/gateway"
	"skerry.dev/skerry/proto/api"
	skerry "skerry.dev/skerry/sdk/go"
)

const (
	// readyTimeout is for a very slow host. A broken one is found out sooner.
	readyTimeout = 15 * time.Minute
	pollInterval = 100 * time.Millisecond
	// A pool that has not grown for stalled is taken to be out of memory.
	stalled = 5 * time.Second
)

// errBroken is what waiting will not mend.
var errBroken = errors.New("cannot prepare")

// A Deployment says what to wait for.
type Deployment struct {
	// Dir is where the env file goes.
	Dir      string
	Gateway  net.Addr
	AdminKey string
	Regions  int
	Nodes    int // in each region
	// Only, if not empty, is the one node to wait for, with its region.
	Only string
	// Pool, if not nil, becomes the pool size of the stock templates.
	Pool *uint32
	// TLS, if not nil, is for a gateway that speaks TLS.
	TLS *TLS
}

// TLS says how clients know a gateway that speaks TLS. This host need not know it so.
type TLS struct {
	URL, Domain string
	Link        *gateway.Link
}

func (d Deployment) client() *skerry.Client {
	if d.TLS != nil {
		return skerry.New(gateway.LinkURL, d.AdminKey, skerry.WithTransport(d.TLS.Link))
	}
	return skerry.New(d.URL(), d.AdminKey)
}

// Finish waits until the deployment is ready, and then writes its env file.
func (d Deployment) Finish(ctx context.Context) error {
	client := d.client()
	defer client.Close()
	admin := client.Admin()
	if d.TLS != nil { // a certificate may take any time, and the log says why
		if err := retry(ctx, func() error { return client.Ready(ctx) }); err != nil {
			return err
		}
	}
	ctx, cancel := context.WithTimeout(ctx, readyTimeout)
	defer cancel()

	templates, err := retryFor(ctx, func() ([]api.Template, error) { return d.sizePools(ctx, admin) })
	if err != nil {
		return err
	}
	key, err := retryFor(ctx, func() (string, error) { return d.apiKey(ctx, admin) })
	if err != nil {
		return err
	}
	if err := d.awaitPools(ctx, admin, templates); err != nil {
		return err
	}
	return d.writeEnv(key)
}

// awaitPools waits until every node can start every template, and then for as long as the pools grow.
func (d Deployment) awaitPools(ctx context.Context, admin *skerry.Admin, templates []api.Template) error {
	if _, err := retryFor(ctx, func() (int, error) { return d.missing(ctx, admin, templates) }); err != nil {
		return err
	}
	fewest := -1
	grewAt := time.Now()
	return retry(ctx, func() error {
		missing, err := d.missing(ctx, admin, templates)
		if fewest < 0 || missing < fewest {
			fewest = missing
			grewAt = time.Now()
		}
		if err == nil && missing > 0 && time.Since(grewAt) < stalled {
			return errors.New("the pools are filling")
		}
		return err
	})
}

// URL is where a client on this host reaches the gateway.
func (d Deployment) URL() string {
	if d.TLS != nil {
		return d.TLS.URL
	}
	return gateway.LocalURL(d.Gateway)
}

// Ping returns nil if the gateway is serving.
func (d Deployment) Ping(ctx context.Context) error {
	client := d.client()
	defer client.Close()
	_, err := client.Admin().Templates(ctx)
	return err
}

// retryFor is retry, for a step that has a result.
func retryFor[T any](ctx context.Context, step func() (T, error)) (result T, err error) {
	err = retry(ctx, func() error {
		var err error
		result, err = step()
		return err
	})
	return result, err
}

// retry repeats a step until it succeeds, fails with errBroken, or ctx ends.
func retry(ctx context.Context, step func() error) error {
	var last error
	for {
		err := step()
		if err == nil || errors.Is(err, errBroken) {
			return err
		}
		if ctx.Err() == nil || last == nil {
			last = err
		}
		select {
		case <-time.After(pollInterval):
		case <-ctx.Done():
			if errors.Is(ctx.Err(), context.DeadlineExceeded) {
				return fmt.Errorf("not ready in time: %w", last)
			}
			return context.Cause(ctx)
		}
	}
}

func isStock(t api.Template) bool { return t.ID == api.TemplateBase || t.ID == api.TemplateInterpreter }

func (d Deployment) sizePools(ctx context.Context, admin *skerry.Admin) ([]api.Template, error) {
	templates, err := admin.Templates(ctx)
	templates = slices.DeleteFunc(templates, func(t api.Template) bool { return t.Isolate != "" }) // nothing is prepared
	if err != nil || d.Pool == nil {
		return templates, err
	}
	for i, template := range templates {
		if isStock(template) && template.PoolSize != *d.Pool {
			template.PoolSize = *d.Pool
			if templates[i], err = admin.PutTemplate(ctx, template); err != nil {
				return nil, err
			}
		}
	}
	return templates, nil
}

// missing returns how far the pools are from their sizes, or an error unless
// every node can start every template.
func (d Deployment) missing(ctx context.Context, admin *skerry.Admin, templates []api.Template) (int, error) {
	regions, err := admin.Status(ctx)
	if err != nil {
		return 0, err
	}
	if d.Only != "" {
		regions = withOnlyNode(regions, d.Only)
	}
	if len(regions) < d.Regions {
		return 0, fmt.Errorf("%d of %d regions have joined", len(regions), d.Regions)
	}
	total := 0
	for _, region := range regions {
		if region.Problem == api.ProblemHeld { // the operator needs the env file to end that quarantine
			continue
		}
		for _, node := range region.Nodes {
			missing, err := missingOn(node, templates)
			if err != nil {
				return 0, err
			}
			total += missing
		}
		if !region.Healthy || len(region.Nodes) < d.Nodes {
			return 0, fmt.Errorf("region %s has %d of %d nodes, and is not healthy yet: %s",
				region.Name, len(region.Nodes), d.Nodes, region.Problem)
		}
	}
	return total, nil
}

// withOnlyNode leaves out all other nodes and, once that one has shown up, all other regions.
func withOnlyNode(regions []api.RegionStatus, name string) []api.RegionStatus {
	for i := range regions {
		regions[i].Nodes = slices.DeleteFunc(regions[i].Nodes, func(n api.NodeStatus) bool { return n.Name != name })
		if len(regions[i].Nodes) > 0 {
			return regions[i : i+1]
		}
	}
	return regions
}

// missingOn is Deployment.missing, for one node.
func missingOn(node api.NodeStatus, templates []api.Template) (missing int, _ error) {
	if node.Refused != "" {
		return 0, fmt.Errorf("%w node %s, which is refused: %s", errBroken, node.Name, node.Refused)
	}
	for _, template := range templates {
		warm, prepared := node.Warm[template.ID]
		problem := node.Problems[template.ID]
		switch {
		case prepared:
			missing += int(max(template.PoolSize, warm) - min(template.PoolSize, warm))
		case problem == "":
			return 0, fmt.Errorf("node %s has not prepared template %s", node.Name, template.ID)
		case isStock(template): // an operator's own that cannot start must not keep the rest down
			return 0, fmt.Errorf("node %s %w template %s: %s; try `skerry doctor`", node.Name, errBroken, template.ID, problem)
		}
	}
	return missing, nil
}
