package instance

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"time"

	"google.golang.org/protobuf/encoding/protodelim"

	"skerry.dev/skerry/node/egress/inject"
	"skerry.dev/skerry/node/instance/guestclient"
	"skerry.dev/skerry/proto/buildpb"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/guestpb"
	"skerry.dev/skerry/proto/nodepb"
)

// A BuildMachine is an instance that runs the commands of a tenant's template: the steps of its
// build, or its start command.
type BuildMachine struct{ in *Instance }

// WatchMemory is as in Instance.
func (b *BuildMachine) WatchMemory(ctx context.Context) { b.in.WatchMemory(ctx) }

// Destroy is as in Instance.
func (b *BuildMachine) Destroy() { b.in.Destroy() }

// BootForSteps starts a machine on an image, for a build to change its files. The caller releases the image.
func (h *Host) BootForSteps(ctx context.Context, spec *directorypb.MachineSpec, root RootImage) (*BuildMachine, error) {
	in, err := h.allocate(ctx, h.cfg.Runtime, spec, h.kept.Installed())
	if err != nil {
		return nil, err
	}
	if in.rootPath, err = root.pathIn(in.dir); err != nil {
		in.Destroy()
		return nil, err
	}
	b := &BuildMachine{in}
	_, err = startup{in, ForUser}.boot(ctx, "", func() error {
		// The first layer has to have the roots that Prepare adds, as its step may build on them.
		if err := in.guest.Ping(ctx); err != nil {
			return err
		}
		if err := b.Layer(ctx, io.Discard); err != nil {
			return err
		}
		if err := h.prepareGuest(ctx, in, &guestpb.PrepareRequest{}); err != nil {
			return err
		}
		return in.guest.Individualise(ctx, &guestpb.RefreshRequest{})
	})
	if err != nil {
		return nil, err
	}
	return b, nil
}

// OpenFor gives a machine the network that a build has.
func (b *BuildMachine) OpenFor(built *nodepb.Built) error {
	subject := inject.Subject{Tenant: built.Tenant, TemplateID: built.Template.GetId()}
	return b.in.egress.Apply(subject, built.EgressConfig)
}

// Act has the guest carry out a step. files may be nil.
func (b *BuildMachine) Act(ctx context.Context, action *buildpb.Action, files io.Reader, output io.Writer) error {
	var head bytes.Buffer
	if _, err := protodelim.MarshalTo(&head, action); err != nil {
		return err
	}
	if files == nil {
		return b.stream(ctx, buildpb.ActionPath, &head, output)
	}
	return b.stream(ctx, buildpb.ActionPath, io.MultiReader(&head, files), output)
}

// Layer writes what has changed since the last. The writer has to bound it.
func (b *BuildMachine) Layer(ctx context.Context, w io.Writer) error {
	return b.stream(ctx, buildpb.LayerPath, nil, w)
}

// endWait is how long a machine that has cut a call is given to be seen to have ended.
const endWait = time.Second

func (b *BuildMachine) stream(ctx context.Context, path string, body io.Reader, w io.Writer) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, guestclient.URL+path, body)
	if err != nil {
		return err
	}
	resp, err := b.in.Guest().RoundTrip(req)
	if err == nil {
		defer resp.Body.Close()
		_, err = io.Copy(w, resp.Body)
	}
	if err != nil {
		select {
		case <-b.in.Done():
			return fmt.Errorf("its sandbox ended: %s", b.in.Cause())
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(endWait):
			return err
		}
	}
	if resp.StatusCode != http.StatusOK {
		return fmt.Errorf("the guest daemon answered %d", resp.StatusCode)
	}
	if quoted := resp.Trailer.Get(buildpb.FailureTrailer); quoted != "" {
		failure, _ := strconv.Unquote(quoted)
		return errors.New(cmp.Or(failure, quoted))
	}
	return nil
}
