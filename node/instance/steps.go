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
	"skerry.dev/skerry/proto/buildpb"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/guestpb"
	"skerry.dev/skerry/proto/nodepb"
)

// BootForSteps starts a machine on the image at a path, for a build to change its files.
func (h *Host) BootForSteps(ctx context.Context, shape *directorypb.MachineSpec, image string) (*Instance, error) {
	in, err := h.allocate(ctx, h.cfg.Runtime, shape, h.images)
	if err != nil {
		return nil, err
	}
	in.root.Path = image
	return in, in.boot(ctx, "", func() error {
		// The first layer has to hold the roots that Prepare adds, as its step may build on them.
		if err := in.await(ctx, in.ping); err != nil {
			return err
		}
		if err := in.Layer(ctx, io.Discard); err != nil {
			return err
		}
		if err := in.prepare(ctx, &guestpb.PrepareRequest{}); err != nil {
			return err
		}
		return in.individualise(ctx, &guestpb.RefreshRequest{})
	})
}

// OpenFor gives a machine the network that a build has.
func (in *Instance) OpenFor(built *nodepb.Built) error {
	return in.outlet.Apply(inject.Subject{Tenant: built.Tenant, TemplateID: built.Template.GetId()}, built.EgressConfig)
}

// Act has the guest carry out a step. files may be nil.
func (in *Instance) Act(ctx context.Context, action *buildpb.Action, files io.Reader, output io.Writer) error {
	var head bytes.Buffer
	if _, err := protodelim.MarshalTo(&head, action); err != nil {
		return err
	}
	if files == nil {
		return in.stream(ctx, buildpb.ActionPath, &head, output)
	}
	return in.stream(ctx, buildpb.ActionPath, io.MultiReader(&head, files), output)
}

// Layer writes what has changed since the last. The writer has to bound it.
func (in *Instance) Layer(ctx context.Context, w io.Writer) error {
	return in.stream(ctx, buildpb.LayerPath, nil, w)
}

// lastWords is how long a machine that has cut a call is given to be seen to have ended.
const lastWords = time.Second

func (in *Instance) stream(ctx context.Context, path string, body io.Reader, w io.Writer) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, guestURL+path, body)
	if err != nil {
		return err
	}
	resp, err := in.Guest().RoundTrip(req)
	if err == nil {
		defer resp.Body.Close()
		_, err = io.Copy(w, resp.Body)
	}
	if err != nil {
		select {
		case <-in.Done():
			return fmt.Errorf("its sandbox ended: %s", in.Cause())
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(lastWords):
			return err
		}
	} else if resp.StatusCode != http.StatusOK {
		return fmt.Errorf("the guest daemon answered %d", resp.StatusCode)
	} else if quoted := resp.Trailer.Get(buildpb.FailureTrailer); quoted != "" {
		failure, _ := strconv.Unquote(quoted)
		return errors.New(cmp.Or(failure, quoted))
	}
	return nil
}
