<mujoco model="rover">
  <option timestep="0.01"/>
  <worldbody>
    <body name="rover">
      <joint name="rail" type="slide" axis="1 0 0" damping="8"/>
      <geom type="box" size="0.1 0.1 0.1" mass="1"/>
    </body>
  </worldbody>
  <actuator>
    <motor joint="rail" gear="10"/>
  </actuator>
</mujoco>
