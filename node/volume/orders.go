package volume

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"skerry.dev/skerry/proto/ids"
	"skerry.dev/skerry/proto/stored"
	"skerry.dev/skerry/proto/volumepb"
	"skerry.dev/skerry/region/membership/lease"
)

// copiesPage keeps a listing of the store within one message.
const copiesPage = 1024

// Obey carries out an order of the region's leader.
func (h *Home) Execute(ctx context.Context, order *volumepb.Order) (report *volumepb.Report, err error) {
	report = &volumepb.Report{}
	switch {
	case order.Assignment != nil:
		report = h.assign(order.Assignment)
	case order.ListAfter != nil:
		report.Copies, err = h.store.Volumes().List(ctx, *order.ListAfter, copiesPage)
	case !ids.IsSandbox(order.VolumeId):
		err = fmt.Errorf("%.80q is not the ID of a volume", order.VolumeId)
	case order.EraseCopyOfTenant != "":
		err = h.store.Volumes().Erase(ctx, &volumepb.Volume{Id: order.VolumeId, Tenant: order.EraseCopyOfTenant})
	case order.Erase:
		err = h.erase(ctx, order.VolumeId)
	default:
		err = h.make(order.VolumeId, order.LimitBytes)
	}
	return report, err
}

func (h *Home) make(id string, limit int64) error {
	h.orders.Lock()
	defer h.orders.Unlock()
	h.erased.Remove(id) // the leader undoes a create that was cut short, and may then be asked again
	dir := h.path(id)
	if _, err := readHeader(dir); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := os.MkdirAll(filepath.Join(dir, dataDir), 0o700); err != nil {
		return err
	}
	if err := plantTree(filepath.Join(dir, treeFile)); err != nil {
		return err
	}
	if err := writeHeader(dir, &volumepb.Header{LimitBytes: limit}); err != nil {
		return err
	}
	if err := errors.Join(stored.Sync(h.dir), stored.Sync(filepath.Dir(h.dir))); err != nil {
		return err
	}
	return h.load(id)
}

// erase removes all that the node has of a volume. The node writes no more of it to the store.
func (h *Home) erase(ctx context.Context, id string) error {
	h.mu.Lock()
	h.erased.Add(id, true)
	a := h.arrivals[id]
	h.mu.Unlock()
	if a != nil {
		a.cancel()
		if err := awaitDone(ctx, a.done); err != nil {
			return err
		}
	}
	if v := h.volume(id); v != nil {
		v.close(errGone)
		v.cancel()
		if err := awaitDone(ctx, v.done); err != nil {
			return err
		}
	}

	h.orders.Lock()
	h.mu.Lock()
	delete(h.volumes, id)
	delete(h.unreadable, id)
	dirs := []string{h.path(id)}
	for dir, left := range h.leftovers {
		if left.VolumeId == id {
			dirs = append(dirs, dir)
		}
	}
	h.mu.Unlock()
	var condemned []string
	var err error
	for _, dir := range dirs {
		scratch, failure := h.condemn(dir)
		condemned, err = append(condemned, scratch), errors.Join(err, failure)
	}
	h.orders.Unlock()
	for _, dir := range condemned {
		err = errors.Join(err, os.RemoveAll(dir))
	}
	return err
}

// condemn renames a directory, so that half of a volume is never served. It returns the new
// name, for the caller to remove once it has let go of orders.
func (h *Home) condemn(dir string) (string, error) {
	id, _, _ := strings.Cut(filepath.Base(dir), leftoverInfix)
	scratch := h.path(id + scratchInfix + ids.Random())
	if err := h.rename(dir, scratch); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return scratch, err
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.leftovers, dir)
	return scratch, nil
}

func (h *Home) assign(assignment *volumepb.Assignment) *volumepb.Report {
	h.orders.Lock()
	defer h.orders.Unlock()
	followed := h.ticket != 0 && assignment.Ticket == h.ticket
	if followed {
		h.follow(assignment)
	}
	h.ticket, h.ticketAt = rand.Uint64(), lease.Now()
	report := h.report(assignment)
	report.Followed = followed
	return report
}

// follow does not wait for the store. The caller holds orders.
func (h *Home) follow(assignment *volumepb.Assignment) {
	wanted := slices.Clone(assignment.Incoming)
	for _, record := range assignment.Homes {
		if err := h.recoverLeftover(record); err != nil {
			h.logger.Error("recovering a volume's writes", "volume", record.Id, "error", err)
		}
		v := h.volume(record.Id)
		if v != nil && v.identity().GetEpoch() == record.Epoch {
			until := h.ticketAt.Add(h.timing.lease)
			v.fence.serving.Extend(until)
			v.fence.confirmed.Extend(until)
			if err := v.confirm(record, slices.Contains(assignment.Leaving, record.Id)); err != nil {
				v.logger.Error("writing a volume's header", "error", err)
			}
		} else if record.Arriving {
			wanted = append(wanted, record)
		}
	}

	routes := map[string]*volumepb.Mount{}
	for _, route := range assignment.Routes {
		routes[route.VolumeId] = route
		if v := h.volume(route.VolumeId); v != nil && route.Epoch > v.identity().GetEpoch() {
			v.depose()
		}
	}
	for _, left := range assignment.Discard {
		scratch, err := h.condemn(h.leftoverPath(left.VolumeId, left.Epoch))
		if err != nil {
			h.logger.Error("erasing what is left of a volume", "volume", left.VolumeId, "error", err)
		}
		go h.removeAll(scratch)
	}

	h.mu.Lock()
	defer h.mu.Unlock()
	h.routes = routes
	for id, a := range h.arrivals {
		if !slices.ContainsFunc(wanted, func(record *volumepb.Volume) bool { return record.Id == id }) {
			a.cancel()
		}
	}
	for _, record := range wanted {
		if a := h.arrivals[record.Id]; a != nil {
			a.update(record)
		} else if !h.closed && ids.IsSandbox(record.Id) && !h.erased.Contains(record.Id) {
			h.arrivals[record.Id] = h.startArrival(record)
		}
	}
}

// confirm gives a volume its identity if it has none, and seals or unseals it. It takes mu only for that.
func (v *volume) confirm(record *volumepb.Volume, sealed bool) error {
	if header := v.header.Load(); header.Volume != nil && header.Sealed == sealed {
		return nil
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.closed != nil {
		return nil
	}
	defer v.wakeCopier()
	defer v.noteProgress()
	v.handedOver.Store(false)
	return v.editHeader(func(header *volumepb.Header) {
		header.Sealed = sealed
		if header.Volume == nil {
			header.Volume, header.ChangedInBoot = identityOf(record), v.home.bootID
			v.settled = false
			v.noteBehind()
		}
	})
}

// recoverLeftover turns a leftover into the volume that the leader has put on record for it.
func (h *Home) recoverLeftover(record *volumepb.Volume) error {
	from := record.RecoveredFrom
	if from == nil || h.volume(record.Id) != nil || h.erased.Contains(record.Id) {
		return nil
	}
	dir := h.leftoverPath(from.VolumeId, from.Epoch)
	old, err := readHeader(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	// The record has the leftover's epoch, so that is still reported if the agent ends before the rename.
	header := &volumepb.Header{LimitBytes: old.LimitBytes, Volume: identityOf(record), ChangedInBoot: h.bootID}
	if err := errors.Join(os.RemoveAll(filepath.Join(dir, locksDir)), writeHeader(dir, header)); err != nil {
		return err
	}
	if err := h.rename(dir, h.path(record.Id)); err != nil {
		return err
	}
	h.mu.Lock()
	delete(h.leftovers, dir)
	h.mu.Unlock()
	return h.load(record.Id)
}

// report is called with orders held.
func (h *Home) report(assignment *volumepb.Assignment) *volumepb.Report {
	assigned := map[string]bool{}
	for _, record := range assignment.Homes {
		assigned[record.Id] = true
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	report := &volumepb.Report{Ticket: h.ticket, AddedBytes: h.added.Swap(0)}
	for id, v := range h.volumes {
		holding := v.holding(id)
		if !assigned[id] {
			holding.Volume = v.identity()
		}
		report.Statuses = append(report.Statuses, holding)
	}
	for id, err := range h.unreadable {
		state := volumepb.Status_STATE_UNREADABLE
		report.Statuses = append(report.Statuses, &volumepb.Status{VolumeId: id, State: state, Problem: describeProblem(err)})
	}
	for _, a := range h.arrivals {
		report.Statuses = append(report.Statuses, a.holding())
	}
	for _, left := range h.leftovers {
		report.Leftovers = append(report.Leftovers, left)
	}
	return report
}
