// Miller's projection, without the poles, and cut in the Bering Strait.

export const WEST = -169;
export const SOUTH = -57;
const NORTH = 79;

export const WIDTH = 1000;

/** @param {number} latitude */
const height = (latitude) => (WIDTH / (2 * Math.PI)) * 1.25 * Math.log(Math.tan(Math.PI / 4 + (0.4 * latitude * Math.PI) / 180));

export const HEIGHT = Math.round(height(NORTH) - height(SOUTH));

/**
 * @param {number} latitude
 * @param {number} longitude
 * @returns {[number, number]} x and y
 */
export function project(latitude, longitude) {
  return [((longitude - WEST) / 360) * WIDTH, height(NORTH) - height(latitude)];
}
