"""Options of a network of traffic cells."""

from typing import Annotated, Any

from pydantic import AfterValidator

from mumimo_envs.core.options import NOT_APPLICABLE, Natural, options
from mumimo_envs.errors import MumimoError
from mumimo_envs.traffic.config import Radius, TrafficConfig
from mumimo_envs.traffic.multi_cell.layout import CELLS_PER_SITE, WRAP_AROUND_SHIFTS, Layout


def _validate_site_count(count: int) -> int:
    if count not in WRAP_AROUND_SHIFTS:
        *others, last = map(str, WRAP_AROUND_SHIFTS)
        raise ValueError(f"Only {', '.join(others)} or {last} sites have a wrap-around layout")
    return count


def _validate_unset(value: Any) -> None:
    if value is not None:
        raise ValueError("Users belong to their strongest cell. Set site_distance_m instead")


Unset = Annotated[Any, AfterValidator(_validate_unset), NOT_APPLICABLE]


@options
class MultiCellConfig(TrafficConfig):
    """Traffic cells on a hexagonal lattice with wrap-around. `num_users` is for each cell."""

    #: 1, 3, 7 or 19. Each has three cells.
    num_sites: Annotated[int, AfterValidator(_validate_site_count)] = 3
    #: Between neighbouring sites.
    site_distance_m: Radius = 400.0
    #: False isolates the cells. Users and their channels stay the same.
    inter_cell_interference: bool = True
    #: A user receives the actual beams of this many of its strongest other cells. Each weaker one
    #: adds its large-scale gain on the subbands that it uses.
    exact_interferers: Natural = 11

    #: Not applicable: the layout places the users.
    cell_radius_m: Unset = None
    #: Not applicable.
    sector_deg: Unset = None

    @property
    def num_cells(self) -> int:
        """Three for each site."""
        return CELLS_PER_SITE * self.num_sites

    @property
    def layout(self) -> Layout:
        """The sites and their wrap-around."""
        return Layout(self.num_sites, self.site_distance_m)

    @property
    def links_per_user(self) -> int:
        """The cells whose channel to a user is simulated: its own, and the exact interferers."""
        return 1 + self.inter_cell_interference * min(self.exact_interferers, self.num_cells - 1)

    @property
    def sector(self) -> tuple[float, float, float]:
        """The default single cell, which sets the transmit power of Sionna's models."""
        return TrafficConfig.min_distance_m, TrafficConfig.cell_radius_m, TrafficConfig.sector_deg

    def _check_geometry(self) -> None:
        if self.min_distance_m >= self.site_distance_m / 2:
            raise MumimoError(
                f"min_distance_m={self.min_distance_m:g} must be below half of "
                f"site_distance_m={self.site_distance_m:g}."
            )
        # The farthest that a user can be from the nearest image of a site.
        max_distance_m = self.site_distance_m * (self.num_sites / 3) ** 0.5
        self._validate_channel_model(max_distance_m, "site_distance_m × √(num_sites/3)")

    def memory_bytes(self, rows: int) -> int:
        """For `rows` cells, with their users' links to the others and the drop's candidates."""
        ray_bytes = self._estimate_sample_bytes() // 2 or 32 * self.num_paths
        link_bytes = ray_bytes + 16 * self.num_subbands * (self.num_antennas + 8)
        user_bytes = self.links_per_user * link_bytes + 128 * self.num_cells
        return super().memory_bytes(rows) + rows * self.num_users * user_bytes
