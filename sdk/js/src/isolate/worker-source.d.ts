/** The text of worker.js. The build writes this module. */
declare const source: string;
export default source;
